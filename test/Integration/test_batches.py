"""Partners may batch their transfers in any way, and list them in any order."""

# RUN: %pytest %s

import random
from typing import NamedTuple

import numpy as np
import pytest
from running import run

RANKS, GROUPS, T = 3, 2, "tensor<4xf32>"


class Match(NamedTuple):
    """An all-reduce, or a message if it has two ends."""

    number: int
    group: str
    ends: tuple = ()

    def channel(self):
        return self.group, self.ends

    def has(self, rank):
        return not self.ends or rank in self.ends

    def gives_result(self, rank):
        return not self.ends or rank == self.ends[1]

    def result(self):
        senders = self.ends[:1] or range(RANKS)
        return sum(10 * self.number + sender for sender in senders)

    def text(self, rank):
        n, where = self.number, f"in @{self.group} : {T}"
        if not self.ends:
            return f"%r{n} = dtopt.all_reduce sum %x{n} {where}"
        if rank == self.ends[0]:
            return f"dtopt.send %x{n} to {self.ends[1]} {where}"
        return f"%r{n} = dtopt.recv from {self.ends[0]} {where}"


def function(rank, batches):
    """It waits only at its end. Gives the matches of its results too."""
    starts, waits, results = [], [], []
    for index, batch in enumerate(batches):
        kept = [match for match in batch if match.gives_result(rank)]
        names, types = (", ".join(f"%r{m.number}" for m in kept), [T] * len(kept))
        future = f"!dtopt.future<{', '.join(types)}>"
        starts += [
            *(
                f"%x{m.number} = arith.constant dense<{10 * m.number + rank}.0> : {T}"
                for m in batch
            ),
            f"%f{index} = dtopt.start {{",
            *(match.text(rank) for match in batch),
            f"dtopt.yield {names} : {', '.join(types)}" * bool(kept),
            f"}} : {future}",
        ]
        waits.append(f"{names} = " * bool(kept) + f"dtopt.wait %f{index} : {future}")
        results += kept
    types = ", ".join([T] * len(results))
    lines = [
        f"func.func @f{rank}() -> ({types})",
        f"attributes {{dtopt.ranks = #dtopt.ranks<dp = {rank}>}} {{",
        *starts,
        *waits,
        f"return {', '.join(f'%r{m.number}' for m in results)} : {types} }}",
    ]
    return "\n".join(lines), results


def shuffled(batch, draw):
    """Ops on one channel match by their order, so that stays."""
    channels = draw.sample([match.channel() for match in batch], len(batch))
    queues = {c: iter([m for m in batch if m.channel() == c]) for c in channels}
    return [next(queues[channel]) for channel in channels]


def draw_batches(seed):
    """One order of all matches, which each rank cuts and shuffles as it likes."""
    draw = random.Random(seed)
    matches = [
        Match(
            number,
            f"g{draw.randrange(GROUPS)}",
            tuple(draw.sample(range(RANKS), draw.choice([0, 2, 2]))),
        )
        for number in range(60)
    ]
    for rank in range(RANKS):
        own, batches = [match for match in matches if match.has(rank)], []
        while own:
            length = draw.randint(1, 5)
            batches.append(shuffled(own[:length], draw))
            own = own[length:]
        yield batches


THERE, BACK = Match(0, "pipe", (0, 1)), Match(1, "pipe", (1, 0))
A, B, AGAIN = Match(2, "a"), Match(3, "b"), Match(4, "pipe", (0, 1))
CASES = {
    # Rank 0 batches the first messages, and the first collectives of two groups.
    "first_ops": [[[THERE, BACK], [A, B]], [[THERE], [BACK], [A], [B]], [[A], [B]]],
    # Two messages go out in a batch with the answer to both.
    "answer": [[[THERE, AGAIN, BACK], [A]], [[THERE, AGAIN], [BACK], [A]], [[A]]],
    **{f"seed{seed}": list(draw_batches(seed)) for seed in range(2)},
}


@pytest.mark.parametrize("batches_by_rank", CASES.values(), ids=CASES.keys())
def test_any_batching(batches_by_rank):
    groups = {m.group for batches in batches_by_rank for b in batches for m in b}
    texts, results = zip(*map(function, range(RANKS), batches_by_rank), strict=True)
    module = "\n".join(
        [
            f"dtopt.mesh [dp = {RANKS}]",
            *(f"dtopt.group @{name} axes [dp]" for name in sorted(groups)),
            *texts,
        ]
    )
    for outputs, matches in zip(run(module, [[{}] * RANKS]), results, strict=True):
        actual = [outputs[f"result{index}"] for index in range(len(matches))]
        np.testing.assert_equal(actual, [[m.result()] * 4 for m in matches], module)
