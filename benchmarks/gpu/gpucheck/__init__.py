"""What runs on the machine with the GPU. Only the timing imports a package: PyTorch."""

from pathlib import Path

# The unpacked archive.
ROOT = Path(__file__).resolve().parent.parent


class UnavailableError(Exception):
    """The machine lacks something. This says nothing about dtopt's results."""
