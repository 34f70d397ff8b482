# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The Newton-Schulz tables of Paddle's Muon, which start again after their last row."""

from collections.abc import Sequence

from dtopt.optimizer.library import NS_COEFFICIENTS

_TABLES = NS_COEFFICIENTS | {
    "aol": [
        (4.0098, -7.0585, 2.4635),
        (3.4585, -5.5479, 2.5959),
        (2.7573, -3.2939, 1.4254),
        (2.7215, -3.0494, 1.3169),
    ],
    "deepseekv4": NS_COEFFICIENTS["simple"] * 8 + [(2.0, -1.5, 0.5)] * 2,
}
_MOST_STEPS = 1000

Table = Sequence[Sequence[float]]


def for_each_step(kind: str, custom: Table | None, steps: int) -> list[list[float]]:
    if kind not in (names := [*_TABLES, "custom"]):
        raise ValueError(f"ns_coeff_type is one of {', '.join(names)}, not {kind!r}")
    if (kind == "custom") != (custom is not None):
        raise ValueError('give ns_coeffs and ns_coeff_type="custom" together')
    table = _TABLES[kind] if custom is None else custom
    if not len(table) or any(
        not hasattr(row, "__len__") or len(row) != 3 for row in table
    ):
        raise ValueError(f"ns_coeffs is a list of (a, b, c), not {custom!r}")
    if steps not in range(_MOST_STEPS + 1):
        raise ValueError(f"ns_steps lies in [0, {_MOST_STEPS}], and is {steps!r}")
    return [list(map(float, table[n % len(table)])) for n in range(int(steps) or 1)]
