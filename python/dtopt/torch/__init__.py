# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A PyTorch optimizer whose state and work are sharded over the ranks."""

import torch

if torch.__version__ < (2, 11):
    raise ImportError(
        f"dtopt needs PyTorch 2.11 or later, and this is {torch.__version__}"
    )

from dtopt.optimizer.qk_clip import Attention, QKClip

from .communicator import Communicator
from .groups import param_groups
from .optimizer import Optimizer
from .rules import TracedRule, orthogonalize, rule
from .sharded import ShardedState

__all__ = [
    "Attention",
    "Communicator",
    "Optimizer",
    "QKClip",
    "ShardedState",
    "TracedRule",
    "orthogonalize",
    "param_groups",
    "rule",
]
