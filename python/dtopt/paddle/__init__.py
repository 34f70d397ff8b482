# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A Paddle optimizer whose state and work are sharded over the ranks."""

from dtopt.optimizer.qk_clip import Attention

from .groups import param_groups
from .muon import Muon, MuonShardingOptimizer
from .optimizer import Optimizer
from .qk_clip import QKClip
from .routing import MuonParamInfo

__all__ = [
    "Attention",
    "Muon",
    "MuonParamInfo",
    "MuonShardingOptimizer",
    "Optimizer",
    "QKClip",
    "param_groups",
]
