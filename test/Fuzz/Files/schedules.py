"""Any file is judged as a schedule, or refused. What --fix writes is safe."""
# RUN: %python %s

import re
from pathlib import Path

import file_fuzzing as fuzzing

with fuzzing.instrumented():
    from dtopt.check.schedule import check_schedule, fix_schedule
    from dtopt.check.schedule.cells import COMPUTE, read_schedule

folder = fuzzing.scratch_folder()
given, output = folder / "given.csv", folder / "fixed.csv"
KINDS = ["F", "B", "I", "W", "SEND_F", "RECV_F", "SEND_B", "RECV_B", "WAIT_SEND_F"]
NOISE = [
    *';|\t "[]()#\r\n\xa0\uff0c\u0301²',
    "Rank 0:",
    "None",
    "```",
    "\ufeff",
    "0UNSHARD",
]


def seeds():
    inputs = Path(__file__).parents[2] / "Check/Inputs"
    whole = [path.read_bytes() for path in sorted(inputs.glob("*/*.csv"))]
    compute = [
        re.sub(rb"\d(SEND|RECV|WAIT|UNS|RES|RED)\w*,?", b"", one) for one in whole
    ]
    small = [b"0F0,0F1,0B0,0B1\n1F0,1F1,1B0,1B1\n2F0,2B0,2F1,2B1", b"0F0,2F0\n1F0"]
    return whole + compute + small * 4


def mutate(data, draw):
    if draw.random() < 0.2:
        return fuzzing.mutate_bytes(data, draw)
    rows = [line.split(",") for line in data.decode(errors="replace").split("\n")]
    row = draw.choice(rows)
    at, to = draw.randrange(len(row)), draw.randrange(len(row))
    match draw.randrange(10):
        case 0:
            del row[at]
        case 1:
            row.insert(
                to, f"{draw.randrange(4)}{draw.choice(KINDS)}{draw.randrange(4)}"
            )
        case 2:
            row[at : at + 2] = [f"({';'.join(row[at : at + 2])})OVERLAP_F_B"]
        case 3:
            row[at] = draw.choice(NOISE) + row[at]
        case 4:
            draw.shuffle(rows)
        case 5:
            row.insert(to, row.pop(at))
        case _:
            row.insert(at + draw.randint(1, 3), row.pop(at))
    return "\n".join(map(",".join, rows)).encode()


def compute_order(path):
    rows = read_schedule(str(path)).rows
    return [
        [(*one[:3], one.part) for one in row if one.kind in COMPUTE] for row in rows
    ]


def attempt(data):
    given.write_bytes(data)
    is_verified, context = fuzzing.sampling_verifier(data, share=8)
    with context:
        both = fuzzing.outcome(lambda: fix_schedule(str(given)), folder)
        if both is None:
            return "refused"
        result, fixed = both
        assert str(result)
        if not is_verified:
            return "read"
        fuzzing.expect_showable(result)
        if fixed is None:
            assert result.verdict != "fine", "there is neither a fault nor a safe order"
            return "beyond fixing"
        output.write_text(fixed)
        assert compute_order(output) == compute_order(given)
        assert not check_schedule(str(output)).faults
        return "fixed" if result.faults else "fine"


fuzzing.fuzz(
    attempt, seeds(), mutate, 60, ["refused", "beyond fixing", "fixed", "fine"]
)
