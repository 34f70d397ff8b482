"""Builds a module in the input language."""
