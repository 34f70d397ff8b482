"""A small model under dtopt on each rank, beside a twin under stock optimizers."""

import copy

import torch
import torch.distributed as dist
from torch import nn
from torch_ranks import exact_stock_muon

import dtopt

STOCK = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW, "muon": torch.optim.Muon}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(13, 8)
        self.up, self.side, self.down = (
            nn.Linear(8, 24),
            nn.Linear(8, 8),
            nn.Linear(24, 8),
        )
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 13, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, seed, uses_side=True):
        tokens = torch.randint(13, (6,), generator=torch.Generator().manual_seed(seed))
        x = self.embed(tokens)
        x = x + self.down(self.up(x).tanh()) + (self.side(x) if uses_side else 0)
        return nn.functional.cross_entropy(self.head(self.norm(x)), tokens.roll(1))


def place():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def mixed(model):
    return dtopt.torch.param_groups(model, muon={"lr": 0.02}, adamw={"lr": 0.01})


def stock_for(groups):
    keys = [{k: v for k, v in g.items() if k != "rule"} for g in groups]
    return [STOCK[g["rule"]](**own) for g, own in zip(groups, keys, strict=True)]


class Twins:
    """The twin sees all ranks' batches. f64 leaves no room for a wrong formula."""

    def __init__(self, groups=mixed, prepare=None, dtype=torch.float64, **options):
        self.rank, self.size = place()
        torch.manual_seed(0)
        self.twin = Model().to(dtype)
        if prepare:
            prepare(self.twin)
        self.model = copy.deepcopy(self.twin)
        # Replicas must get rank 0's values.
        self.model.up.weight.data += self.rank
        self.optimizer = dtopt.torch.Optimizer(groups(self.model), **options)
        self.stock = stock_for(groups(self.twin))
        self.batch = 0

    def backward(self, uses_side=lambda rank: True, scale=lambda loss, rank: loss):
        self.batch += 1
        loss = self.model(self.batch * 10 + self.rank, uses_side(self.rank))
        scale(loss, self.rank).backward()
        for rank in range(self.size):
            (self.twin(self.batch * 10 + rank, uses_side(rank)) / self.size).backward()

    def step_stock(self):
        with exact_stock_muon():
            for optimizer in self.stock:
                optimizer.step()

    def step(self, set_to_none=True):
        self.optimizer.step()
        self.step_stock()
        for optimizer in (self.optimizer, *self.stock):
            optimizer.zero_grad(set_to_none)
        self.compare()

    def train(self, steps=3):
        for _ in range(steps):
            self.backward()
            self.step()

    def compare(self):
        ours, theirs = self.model.state_dict(), self.twin.state_dict()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)
