"""Runs the compiler on a module, and caches what it makes."""
