"""With overlap, parameters return during the next forward pass, and nobody sees that."""
# REQUIRES: torch
# RUN: %pytest %s

import copy
import io

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch_ranks import on_ranks, refused

import dtopt.torch
from dtopt.torch.communicator import Communicator

OPTIONS = {"overlap": True, "pipeline": {"comm_buffer_mb": 0, "shared_memory": False}}


class Job:
    """Its weights arrive only when something waits for them, and are NaN until then."""

    def __init__(self, use=lambda layer, x: layer(x)):
        torch.manual_seed(0)
        self.model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3))).double()
        self.twin, self.use, self.steps = copy.deepcopy(self.model), use, 0
        self.optimizer = dtopt.torch.Optimizer(self.model.parameters(), **OPTIONS)
        self.stock = torch.optim.AdamW(self.twin.parameters())
        self.in_flight = []
        host = self.optimizer._own.lifecycle.step.host
        host._start_collective = lambda transfer: self._start_late(host, transfer)

    def _start_late(self, host, transfer):
        request = Communicator._start_collective(host, transfer)
        if transfer.kind != "broadcast":
            return request
        host.wait(request)
        if transfer.peer == dist.get_rank():
            return []
        part = torch.from_dlpack(transfer.output)
        values = part.clone()
        self.in_flight.append(part.fill_(torch.nan).data_ptr())

        def arrive():
            self.in_flight.remove(part.copy_(values).data_ptr())

        return [arrive]

    def loss(self, model, rank, use):
        torch.manual_seed(10 * self.steps + rank)
        x = torch.randn(4, 32).double()
        for layer in model:
            x = use(layer, x)
        return x.square().mean()

    def train(self, steps):
        for _ in range(steps):
            self.steps += 1
            self.optimizer.zero_grad()
            self.loss(self.model, dist.get_rank(), self.use).backward()
            self.optimizer.step()
            self.stock.zero_grad()
            for rank in range(2):
                (self.loss(self.twin, rank, nn.Linear.forward) / 2).backward()
            self.stock.step()
        return self

    def compare(self, found=None):
        found = self.model.state_dict() if found is None else found
        torch.testing.assert_close(found, self.twin.state_dict(), rtol=0, atol=1e-12)


def each_layer_waits_for_its_own(_):
    job = Job().train(1)
    assert not job.in_flight
    job.train(2).optimizer.zero_grad()
    assert sum(p.numel() for p in job.model.parameters() if p.requires_grad)
    addresses = [p.untyped_storage().data_ptr() for p in Job().model.parameters()]
    assert addresses == sorted(addresses, reverse=True)
    # Those that were sent first lie last.
    assert job.in_flight == sorted(job.in_flight, reverse=True)
    for left, layer in zip((6, 4, 2), job.model, strict=True):
        assert len(job.in_flight) == left
        layer(torch.zeros(32).double())
    job.compare()


def every_use_waits(_):
    def through_a_file(model):
        torch.save(model, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False).state_dict()

    job = Job().train(1)
    for read in (
        lambda model: {n: p.data.clone() for n, p in model.named_parameters()},
        lambda model: {n: torch.cat([p]) for n, p in model.named_parameters()},
        lambda model: copy.deepcopy(model).state_dict(),
        lambda model: {
            n: torch.vmap(torch.clone)(p) for n, p in model.named_parameters()
        },
        through_a_file,
    ):
        assert job.train(1).in_flight
        job.compare(read(job.model))
        assert all(type(p) is nn.Parameter for p in job.model.parameters())
    job.train(1).optimizer.close()
    job.compare()


def a_view_that_the_script_keeps(_):
    job = Job().train(2)
    kept = job.model[1].weight.detach()
    assert len(job.train(1).in_flight) == 5 and not kept.isnan().any()
    job.compare()


def unseen(layer, x):
    """As an extension's kernel uses its weights."""
    with torch._C.DisableTorchFunctionSubclass():
        return layer(x)


def uses_that_python_does_not_see(_):
    job = Job(unseen).train(3)
    assert not job.in_flight
    job.compare()

    job = Job(unseen).train(1)
    job.compare()
    assert not job.train(3).in_flight

    job = Job().train(3)
    job.use = unseen
    with refused("compiled code has used 'param.', which may not have arrived"):
        job.train(1)
    job.optimizer.zero_grad()


def compiled_later(_):
    job = Job().train(3)
    compiled = torch.compile(nn.Linear.forward, backend="eager", fullgraph=True)
    job.use = compiled
    assert not job.train(2).in_flight
    job.compare()


@pytest.mark.parametrize(
    "check",
    [
        each_layer_waits_for_its_own,
        every_use_waits,
        a_view_that_the_script_keeps,
        uses_that_python_does_not_see,
        compiled_later,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)
