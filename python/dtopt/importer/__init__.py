"""Builds the optimizer step of a model from its checkpoint, config or module."""

from dtopt.importer.roles import Parameter, Role, classify, owner_of

__all__ = ["Parameter", "Role", "classify", "owner_of"]
