"""A PyTorch optimizer that syncs gradients itself, in place of DDP."""

from .communicator import Communicator
from .groups import param_groups
from .optimizer import Optimizer
from .sharded import ShardedState

__all__ = ["Communicator", "Optimizer", "ShardedState", "param_groups"]
