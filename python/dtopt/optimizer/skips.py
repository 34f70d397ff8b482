# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reports a job that has stopped training because its steps are skipped."""

import math
import warnings
from typing import SupportsFloat

from dtopt.diagnostics import Error

# A loss scaler halves its scale at each skip, so it needs fewer than these.
_WARN_AFTER, _FAIL_AFTER = 25, 100


def is_skipped(norm: SupportsFloat | None) -> bool:
    return norm is not None and not math.isfinite(float(norm))


class Skips:
    def __init__(self) -> None:
        self._in_a_row = 0

    def record(self, was_skipped: bool) -> None:
        """Call this after each step."""
        self._in_a_row = self._in_a_row + 1 if was_skipped else 0
        if self._in_a_row != _WARN_AFTER and self._in_a_row < _FAIL_AFTER:
            return
        message = (
            f"the last {self._in_a_row} steps were all skipped, since their gradients "
            "were not finite; look for NaN or infinity in the loss and the weights"
        )
        if self._in_a_row >= _FAIL_AFTER:
            raise Error(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
