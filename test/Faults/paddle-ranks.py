"""Over Paddle's groups, a fault on rank 1 is a dtopt.Error on the others."""
# REQUIRES: paddle
# RUN: %python %s

import multiprocessing
import os

from forks import refused
from paddle_ranks import nn, on_ranks

import dtopt
from dtopt.paddle import Optimizer


def stepper():
    weight = nn.Linear(4, 4).weight
    optimizer = Optimizer(0.1, [weight])

    def step():
        weight.sum().backward()
        optimizer.step()

    return step


survivors = multiprocessing.get_context("fork").Barrier(2)


def a_rank_that_dies(rank):
    step = stepper()
    step()
    step()
    if rank != 1:
        survivors.wait(60)
        with refused("rank 1 is missing", dtopt.Error):
            step()
        # Rank 0 has the store.
        survivors.wait(60)
    os._exit(0)


def two_optimizers_in_different_orders(rank):
    steps = [stepper(), stepper()]
    for number in (0, 1, 1, 0, 1, 0, 0):
        steps[number]()
    with refused("in the same order", dtopt.Error):
        steps[rank]()


on_ranks(3, a_rank_that_dies)
on_ranks(2, two_optimizers_in_different_orders)
