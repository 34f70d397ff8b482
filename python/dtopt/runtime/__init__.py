"""Runs a compiled module in this process."""
