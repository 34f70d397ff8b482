"""Over Paddle's groups, a fault on rank 1 is a dtopt.Error on the others."""
# REQUIRES: paddle
# RUN: %python %s

import os
from unittest import mock

from forks import refused
from paddle_ranks import nn, on_ranks

import dtopt
from dtopt.optimizer.meeting import Meetings
from dtopt.paddle import Optimizer


def stepper():
    weight = nn.Linear(4, 4).weight
    optimizer = Optimizer(0.1, [weight])

    def step():
        weight.sum().backward()
        optimizer.step()

    return step


def a_rank_that_dies(rank):
    step = stepper()
    step()
    step()
    if rank != 1:
        with refused("rank 1 is missing", dtopt.Error):
            step()
    os._exit(0)


def two_optimizers_in_different_orders(rank):
    steps = [stepper(), stepper()]
    for number in [0, 1, 1, 0, 1, 0, 0, 1, 0, 1, 0, 1]:
        steps[number]()
    # In a steady order the ranks have no need to meet.
    with mock.patch.object(Meetings, "meet_for_turn", side_effect=AssertionError):
        for step in steps * 2:
            step()
    os.environ["DTOPT_TIME_LIMIT"] = "2"
    with refused("in the same order|rank 1 is missing", dtopt.Error):
        steps[rank]()
    os._exit(0)


on_ranks(3, a_rank_that_dies)
on_ranks(2, two_optimizers_in_different_orders)
