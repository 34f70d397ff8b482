"""A small transformer, and a task that it learns within a few hundred steps."""

import torch
from torch import nn
from torch.nn import functional

TOKENS, WIDTH, LENGTH, HEADS = 32, 32, 12, 2


class Block(nn.Module):
    def __init__(self, mlp: nn.Module) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.proj = (
            nn.Linear(WIDTH, 3 * WIDTH, False),
            nn.Linear(WIDTH, WIDTH),
        )
        self.mlp = mlp

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = (
            self.qkv(self.norm1(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        )
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def make_mlp() -> nn.Module:
    hidden = 2 * WIDTH
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.GELU(), nn.Linear(hidden, WIDTH))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(Block(make_mlp()), Block(make_mlp()))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TOKENS, bias=False)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each next token."""
        x = self.blocks(self.embedding(text[:, :-1]) + self.positions.weight)
        return functional.cross_entropy(self.head(self.norm(x)).mT, text[:, 1:])


def batch(step: int, rows: int = 12) -> torch.Tensor:
    """Each row is four random tokens, over and over."""
    generator = torch.Generator().manual_seed(step)
    motifs = torch.randint(TOKENS, (rows, 4), generator=generator)
    return motifs.repeat(1, LENGTH)[:, : LENGTH + 1]
