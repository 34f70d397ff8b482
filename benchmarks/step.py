"""Times the optimizer step on two ranks: dtopt, PyTorch and a hand-written loop."""

import argparse
import math
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from workloads import HERE, RANKS, output_of, tensors_of, torchrun

import dtopt


@dataclass(frozen=True)
class Contest:
    model: str
    optimizer: str
    steps: int
    # Set-ups of torch_step.py. The fastest is the peer.
    peers: dict[str, str]
    goal: float
    goal_with_messages: float | None = None

    @property
    def elements(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in tensors_of(self.model))


ADAMW = {"adamw": "all-reduce + fused AdamW", "adamw-zero": "ZeRO(fused AdamW)"}
MUON = {"muon-zero": "ZeRO(f32 Muon)"}
# Elsewhere bf16 is emulated, and a hundred times slower.
HAS_BF16 = re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text())
if HAS_BF16:
    MUON["bf16-muon-zero"] = "ZeRO(torch.optim.Muon)"
AFTER_DDP = {
    "ddp-adamw": "after DDP: fused AdamW",
    "ddp-dtopt": "after DDP: dtopt.torch",
}
CONTESTS = {
    "adamw": Contest("gpt2-124m", "adamw", 11, ADAMW, 5, 1.8),
    "muon": Contest("gpt2-124m", "muon", 3, MUON, 1, 1),
    "small": Contest("small-tensors", "adamw", 21, ADAMW, 6),
}
IN_BF16, GOAL_IN_BF16 = "dtopt.torch, iterating in bf16", 1.8
HAND_LOOP, MESSAGES = "hand-written loop", "dtopt-run, MPI messages only"


def write_module(contest: Contest, path: Path) -> None:
    builder = dtopt.Builder(dp=RANKS)
    rules = {kind: builder.rule(kind) for kind in sorted({"adamw", contest.optimizer})}
    for tensor in tensors_of(contest.model):
        rule = rules[contest.optimizer if tensor.suits_muon else "adamw"]
        builder.param(tensor.name, tensor.shape, optimizer=rule)
    entry = builder.entry("update")
    lr = entry.argument("f32", uniform="lr")
    entry.sync_grads()
    for rule in rules.values():
        entry.step(rule, lr)
    entry.zero_grads()
    path.write_text(builder.module().text)


def run_dtopt(module: Path, steps: int, shares: bool, **environment: str) -> str:
    return output_of(
        *(dtopt.paths.tool("dtopt-run"), module, f"--steps={steps}", "--set=lr=1e-3"),
        f"--pipeline=shared-memory={int(shares)}",
        **environment,
    )


def seconds_per_step(output: str) -> float:
    found = re.search(r"([\d.]+) s per step", output)
    if not found:
        sys.exit(f"unexpected output from dtopt-run:\n{output}")
    return float(found[1])


def time_dtopt(module: Path, steps: int, shares: bool, memory: set[str]) -> float:
    output = run_dtopt(module, steps, shares)
    if not memory:
        memory.update(re.findall("peak memory.*", output))
    return seconds_per_step(output)


def count_bytes(module: Path) -> int:
    """The most that a rank sends in a run of one step, as Open MPI counts it."""
    run_dtopt(
        module,
        1,
        False,
        OMPI_MCA_pml="ob1,monitoring",
        OMPI_MCA_pml_monitoring_enable="1",
        OMPI_MCA_pml_monitoring_enable_output="3",
        OMPI_MCA_pml_monitoring_filename=str(module),
    )
    return max(
        sum(map(int, re.findall(r"^[EI]\t\d+\t\d+\t(\d+) bytes", text, re.M)))
        for text in map(Path.read_text, module.parent.glob(f"{module.name}.*.prof"))
    )


def time_torch(contest: Contest, setup: str) -> float:
    return float(torchrun("torch_step.py", contest.model, setup, contest.steps))


def time_hand_loop(contest: Contest, program: Path) -> float:
    options = ["-O3", "-march=native", "-fno-math-errno"]
    output_of("mpicc", *options, HERE / "hand_loop.c", "-lm", "-o", program)
    local = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    local += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    arguments = contest.elements, contest.steps
    return float(output_of("mpirun", *local, "-n", RANKS, program, *arguments))


def run_contest(contest: Contest, rounds: int, folder: Path) -> None:
    module = folder / "step.mlir"
    write_module(contest, module)
    memory: set[str] = set()
    peers: dict[str, Callable[[], float]] = {
        f"PyTorch: {name}": partial(time_torch, contest, setup)
        for setup, name in contest.peers.items()
    }
    ours: dict[str, Callable[[], float]] = {
        "dtopt-run": partial(time_dtopt, module, contest.steps, True, memory),
        "dtopt.torch": partial(time_torch, contest, f"dtopt-{contest.optimizer}"),
    }
    if contest.goal_with_messages:
        ours[MESSAGES] = partial(time_dtopt, module, contest.steps, False, memory)
    runners = peers | ours
    if contest.optimizer == "muon" and HAS_BF16:
        runners[IN_BF16] = partial(time_torch, contest, "dtopt-bf16-muon")
    if contest is CONTESTS["adamw"]:
        runners[HAND_LOOP] = partial(time_hand_loop, contest, folder / "hand_loop")
    if contest.optimizer == "adamw":
        runners |= {n: partial(time_torch, contest, s) for s, n in AFTER_DDP.items()}
    # Taking turns spreads any drift of the machine over all of them.
    taken = [{name: run() for name, run in runners.items()} for _ in range(rounds)]

    medians = {name: statistics.median(one[name] for one in taken) for name in runners}
    peer = min(medians[name] for name in peers)
    print(f"{contest.model}, {contest.optimizer}: median seconds per step")
    for name, median in medians.items():
        low, *_, high = sorted(2 * [one[name] for one in taken])
        line = f"  {name:36} {median:8.4f}  ({low:.4f} to {high:.4f})"
        if name in ours:
            goal = contest.goal_with_messages if name == MESSAGES else contest.goal
            line += f"  {peer / median:5.2f}x (goal {goal}x)"
        if name in ours and name != MESSAGES and HAND_LOOP in medians:
            line += f", {median / medians[HAND_LOOP]:.2f} of the loop's time (goal 1.3)"
        if name == IN_BF16:
            stock = medians[f"PyTorch: {MUON['bf16-muon-zero']}"]
            line += f"  {stock / median:5.2f}x torch.optim.Muon (goal {GOAL_IN_BF16}x)"
        print(line)
    print(f"  {memory.pop()}")
    if contest.goal_with_messages:
        least = (RANKS - 1) / RANKS * contest.elements * 8
        print(f"  bytes sent: {count_bytes(module) / least - 1:+.3%} on the least")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=CONTESTS)
    args = parser.parse_args()
    print(f"f32 on {RANKS} ranks, beside PyTorch {version('torch')} over gloo")
    for name, contest in CONTESTS.items():
        if args.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                run_contest(contest, args.rounds, Path(folder))


if __name__ == "__main__":
    main()
