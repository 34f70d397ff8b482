# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Builds the optimizer step of a model from its checkpoint, config or module."""

from dtopt.importer.options import Options, Override
from dtopt.importer.roles import Parameter, Role, classify, owner_of
from dtopt.importer.step import Step, import_model

__all__ = [
    "Options",
    "Override",
    "Parameter",
    "Role",
    "Step",
    "classify",
    "import_model",
    "owner_of",
]
