"""Over Paddle's groups, a fault on rank 1 is a dtopt.Error on the others."""
# REQUIRES: paddle
# RUN: %pytest %s

import multiprocessing
import os

import pytest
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


@pytest.fixture
def survivors():
    return multiprocessing.get_context("fork").Barrier(2)


def test_a_rank_that_dies(survivors):
    def main(rank):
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

    on_ranks(3, main)


def test_a_rank_that_is_gone_at_the_start(survivors):
    def main(rank):
        survivors.wait(60)
        if rank == 0:
            with refused("rank 1 is missing", dtopt.Error):
                stepper()
        os._exit(0)

    on_ranks(2, main)


def test_a_rank_that_is_gone_at_a_save(survivors):
    """The wait for it lasts as long as Paddle's variable says."""

    def main(rank):
        optimizer = Optimizer(0.1, [nn.Linear(4, 4).weight])
        survivors.wait(60)
        if rank == 0:
            os.environ["PADDLE_PG_TIMEOUT"] = "1000"
            with refused("rank 1 did not arrive within 1 s", dtopt.Error):
                optimizer.save("never")
        os._exit(0)

    on_ranks(2, main)


def test_a_rank_that_dies_in_a_save():
    def main(rank):
        optimizer = Optimizer(0.1, [nn.Linear(4, 4).weight])

        def save(job, *arguments, save=dtopt.Job.save):
            if rank == 1:
                os._exit(0)
            os.environ["PADDLE_PG_TIMEOUT"] = "1000"
            save(job, *arguments)

        dtopt.Job.save = save
        with refused("rank 1 is missing", dtopt.Error):
            optimizer.save("never")
        os._exit(0)

    on_ranks(2, main)


def test_two_optimizers_in_different_orders():
    def main(rank):
        steps = [stepper(), stepper()]
        for number in (0, 1, 1, 0, 1, 0, 0):
            steps[number]()
        with refused("in the same order", dtopt.Error):
            steps[rank]()

    on_ranks(2, main)
