"""A module on the meta device: its layers' kinds, ties and lines are known."""
# REQUIRES: torch
# RUN: %pytest %s

import linecache

import pytest
import torch
from torch import nn

from dtopt.importer import Override, Role, import_model
from dtopt.importer.decision import Split
from dtopt.inputs import InputError


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.MultiheadAttention(16, 2)
        self.gate = nn.Linear(16, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.window = nn.LayerNorm([3, 16])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lookup = nn.Embedding(1_000_000_000, 16, dtype=torch.bfloat16)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.decode = nn.Linear(16, 1_000_000_000, bias=False)
        self.decode.weight = self.lookup.weight
        self.blocks[1].window = self.blocks[0].window
        self.blocks[0].gate.requires_grad_(False)
        self.register_buffer("mask", torch.ones(4, 4))


@pytest.fixture
def plain():
    with torch.device("meta"):
        return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def test_kinds_ties_and_lines():
    with torch.device("meta"):
        net = Net()
    step = import_model(
        net, {"pp": 2, "dp": 2, "ep": 2}, overrides=[Override("sgd", "*.bias")]
    )
    step.module.plan()
    assert step.parameters == sum(p.numel() for p in net.parameters())
    found = {d.tensor.name: d for d in step.decisions}
    table = found["lookup.weight"]
    assert (table.role, table.stages, table.tensor.dtype) == (
        Role.EMBEDDING,
        (0, 1),
        "bf16",
    )
    assert found["blocks.0.window.weight"].stages == (0, 1)
    assert found["blocks.0.window.weight"].optimizer == "adamw"
    assert found["blocks.0.gate.weight"].optimizer is None
    assert found["blocks.1.gate.weight"].role is Role.ROUTER
    assert found["blocks.1.mix.in_proj_weight"].split == Split((16, 16, 16))
    bias = found["blocks.1.experts.2.bias"]
    assert (bias.expert_rank, bias.color.name, bias.optimizer) == (1, "experts", "sgd")
    place = bias.tensor.location
    assert "self.experts =" in linecache.getline(place.file, place.line)
    assert f'{place.file}":{place.line}:9)' in step.module.text


def test_with_no_class_of_the_users_the_place_is_the_call(plain):
    step = import_model(plain, "pp=2")
    place = step.decisions[0].tensor.location
    assert "import_model(plain" in linecache.getline(place.file, place.line)
    assert [d.stages for d in step.decisions] == [(0,), (0,), (1,), (1,)]


@pytest.mark.parametrize(
    ("dtype", "own"),
    [(torch.uint8, "ui8"), (torch.float8_e5m2, "f8E5M2")],
    ids=["uint8", "float8"],
)
def test_adapters_beside_quantized_weights(plain, dtype, own):
    plain[0].weight = nn.Parameter(torch.empty(8, 4, dtype=dtype), requires_grad=False)
    step = import_model(plain, "dp=2")
    step.module.plan()
    assert f"tensor<8x4x{own}>" in step.module.text


REFUSED = {
    "no shape yet": lambda: nn.LazyLinear(3),
    "complex64": lambda: nn.Linear(2, 2, dtype=torch.complex64),
    "no parameters": nn.ReLU,
}


@pytest.mark.parametrize("wanted", REFUSED)
def test_refused(wanted):
    with torch.device("meta"):
        module = REFUSED[wanted]()
    with pytest.raises(InputError, match=wanted):
        import_model(module)
