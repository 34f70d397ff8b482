"""A rank that ends early serves its state if it has finished, and else is named."""
# REQUIRES: torch
# RUN: %pytest %s

import gc
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # Each rank's first optimizer would import it.
import torch.distributed as dist
from forks import on_forks, refused

import dtopt
from dtopt.optimizer import server
from dtopt.torch import Optimizer

os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OPENBLAS_NUM_THREADS": "1"}
gc.freeze()
fork = multiprocessing.get_context("fork")


def on_ranks(count):
    def run(main):
        def start(rank):
            dist.init_process_group("gloo", f"file://{folder}/store", None, count, rank)
            main(rank)

        with tempfile.TemporaryDirectory() as folder:
            on_forks(count, start)

    return run


def set_limit(seconds):
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


def stepped():
    weight = torch.zeros(3000, requires_grad=True)
    optimizer = Optimizer([weight], betas=(0.5, 0.5))
    weight.grad = torch.arange(3000.0)
    optimizer.step()
    return optimizer


def is_whole(optimizer):
    return optimizer.state_dict()["state"][0]["exp_avg"].equal(torch.arange(3000) / 2)


def test_the_first_saves_when_the_others_have_finished():
    has_ended = fork.Barrier(3)

    @on_ranks(3)
    def main(rank):
        optimizer = stepped()
        dist.destroy_process_group()
        if rank == 1:
            optimizer.close()
        has_ended.wait(60)
        if rank == 0:
            time.sleep(1)
            assert is_whole(optimizer)


def test_the_first_saves_when_the_other_has_exited():
    @on_ranks(2)
    def main(rank):
        optimizer = stepped()
        if rank == 0:
            with refused("closed by peer|reset by peer", RuntimeError):
                dist.barrier()
            assert is_whole(optimizer)


def test_a_rank_that_exits_is_not_held_back_by_one_that_needs_it():
    @on_ranks(2)
    def main(rank):
        optimizer = stepped()
        if rank == 1:
            sys.exit(0)
        with refused("rank 1 is missing", dtopt.Error):
            optimizer.step()


def test_a_shard_that_is_lost():
    @on_ranks(2)
    def main(rank):
        optimizer = stepped()
        if rank == 1:
            os._exit(0)
        with refused("closed by peer|reset by peer", RuntimeError):
            dist.barrier()
        with refused("cannot get rank 1's shard", dtopt.Error):
            optimizer.state_dict()


def test_only_replicas_are_answered():
    @on_ranks(2)
    def main(rank):
        optimizer = stepped()
        address = optimizer._own.lifecycle.step.shards._addresses[1 - rank]
        assert address.host == "127.0.0.1"
        guess = server.Address(address.host, address.port, bytes(32))
        with (
            refused("", ConnectionError),
            server.ask(guess, {"kind": "status"}, 60) as line,
        ):
            server.read(line)
        with socket.create_connection((address.host, address.port)):
            assert is_whole(optimizer)


def lost_in(owner, method, action, prepare=lambda: None):
    """Rank 1 dies on entering the method, which `action` leads to."""
    have_failed = fork.Barrier(2)

    @on_ranks(3)
    def main(rank):
        prepared = prepare()
        set_limit(3)
        if rank == 1:
            setattr(owner, method, lambda *_, **__: os._exit(0))
        # On a busy machine the other rank may miss the roll call too.
        named = "rank 1 is missing|ranks (0-1|1-2) are missing|rank 1(, rank 2)? did not arrive"
        with refused(named, dtopt.Error):
            action(prepared)
        have_failed.wait(60)


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (Optimizer, "__init__"),
        (dtopt.Module, "compile"),
        (dtopt.Job, "__init__"),
        (server, "register"),
    ],
)
def test_a_rank_that_is_lost_at_the_start(owner, method):
    lost_in(owner, method, lambda _: stepped())


@pytest.mark.parametrize("owner", [Optimizer, dtopt.Job])
def test_a_rank_that_is_lost_in_a_save(owner):
    lost_in(owner, "save", lambda optimizer: optimizer.save("run.safetensors"), stepped)
