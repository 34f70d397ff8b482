"""Keeps optimizers that share one of Paddle's groups in one order on all its ranks."""

from collections import defaultdict


class Turns:
    """Whose calls a group has carried. All members have the same history.

    Members whose next call follows the pattern therefore make the same one. Those
    whose call breaks it have to meet first.
    """

    def __init__(self) -> None:
        self.count = 0
        self._user: str | None = None
        self._run = 0
        # For a user, how many calls it last made in a row, and who came next.
        self._endings: dict[str | None, tuple[int, str]] = {}

    def take(self, user: str) -> bool:
        """Counts a call, and says whether it follows the pattern."""
        run, successor = self._endings.get(self._user, (-1, ""))
        expected = successor if self._run == run else self._user or user
        if user != self._user:
            self._endings[self._user] = self._run, user
            self._user, self._run = user, 0
        self._run += 1
        self.count += 1
        return user == expected


TURNS: defaultdict[object, Turns] = defaultdict(Turns)
"""For each process group."""
