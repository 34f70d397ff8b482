# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Text for the terminal."""

import re
from collections.abc import Collection, Sequence


def printable(text: str) -> str:
    """A name from a user's file must not move the cursor, or start a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def starred(name: str) -> str:
    """The pattern for a tensor and its like in other layers: `h.*.ln_1.weight`."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "*", name)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    plural = plural or noun + ("es" if noun.endswith("ch") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def table(
    heads: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int] = ()
) -> str:
    """`right` has the numbers of the columns that hold figures."""
    from tabulate import tabulate

    return tabulate(
        [[printable(cell) for cell in row] for row in rows],
        [printable(head) for head in heads],
        disable_numparse=True,
        colalign=["right" if n in right else "left" for n in range(len(heads))]
        if rows
        else None,
        tablefmt="plain",
    )
