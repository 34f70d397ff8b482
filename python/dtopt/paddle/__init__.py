"""A Paddle optimizer that syncs gradients itself, in place of DataParallel."""

from .groups import param_groups
from .optimizer import Optimizer

__all__ = ["Optimizer", "param_groups"]
