"""Times --dtopt-verify-comm on a 1F1B pipeline, and on a very long loop."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

STAGES = 16
TENSOR = "tensor<4x1024xbf16>"
ROUNDS = 21


def exchange(send_to: int | None, receive_from: int | None, number: int) -> list[str]:
    """One batch, without the halves whose peer is past an end of the pipeline."""
    ops = []
    if send_to is not None and 0 <= send_to < STAGES:
        ops.append(f"dtopt.send %x to {send_to} in @pipe : {TENSOR}")
    if receive_from is not None and 0 <= receive_from < STAGES:
        ops.append(f"dtopt.recv from {receive_from} in @pipe : {TENSOR}")
    if len(ops) < 2:
        return ops
    return [
        f"%batch{number} = dtopt.start {{ {' '.join(ops)} }} : !dtopt.future<>",
        f"dtopt.wait %batch{number} : !dtopt.future<>",
    ]


def stage_ops(stage: int, microbatches: int) -> list[str]:
    """Megatron's one-forward-one-backward order, written out."""
    before, after = stage - 1, stage + 1
    warm_up = STAGES - 1 - stage
    steady = microbatches - warm_up
    pairs: list[tuple[int | None, int | None]] = [
        (None, before),
        (after, None),
    ] * warm_up
    pairs.append((None, before))
    for index in range(steady):
        pairs += [(after, after), (before, before if index + 1 < steady else None)]
    pairs += [(None, after), (before, None)] * warm_up
    return [op for number, pair in enumerate(pairs) for op in exchange(*pair, number)]


def pipeline(ranks: int, microbatches: int) -> str:
    lines = [
        f"dtopt.mesh [pp = {STAGES}, dp = {ranks // STAGES}]",
        "dtopt.group @pipe axes [pp]",
        "dtopt.group @dp axes [dp]",
        "dtopt.color @dense {sync = @dp}",
        "dtopt.muon @muon",
        "dtopt.adamw @adam",
    ]
    for stage in range(STAGES):
        holders = f"#dtopt.ranks<pp = {stage}>"
        for name, shape, rule in [("w", "1024x1024", "muon"), ("b", "1024", "adam")]:
            lines.append(
                f"dtopt.param @{name}{stage} : tensor<{shape}xbf16> "
                f"{{optimizer = @{rule}, color = @dense, ranks = {holders}}}"
            )
        lines += [
            f'func.func @stage{stage}(%x: {TENSOR}, %lr: f32 {{dtopt.uniform = "lr"}})'
            f" attributes {{dtopt.ranks = {holders}}} {{",
            *stage_ops(stage, microbatches),
            "func.call @update(%lr) : (f32) -> ()",
            "return }",
        ]
    lines.append("""func.func private @update(%lr: f32) {
      dtopt.sync_grads
      %norm = dtopt.grad_norm : f32
      %finite = math.isfinite %norm : f32
      scf.if %finite {
        dtopt.step @muon lr %lr : f32
        dtopt.step @adam lr %lr : f32
      }
      dtopt.zero_grads
      return
    }""")
    return "\n".join(lines)


def long_loop(rounds: int) -> str:
    return f"""dtopt.mesh [dp = 16384]
    dtopt.group @dp axes [dp]
    func.func @f(%x: {TENSOR}) attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %rounds = arith.constant {rounds} : index
      scf.for %i = %zero to %rounds step %one {{
        %sum = dtopt.all_reduce sum %x in @dp : {TENSOR}
      }}
      return
    }}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build/bin/dtopt-opt"
    parser.add_argument("--tool", type=Path, default=default)
    tool = parser.parse_args().tool
    modules = {
        f"1F1B, {microbatches} microbatches, {ranks} ranks": pipeline(
            ranks, microbatches
        )
        for ranks, microbatches in [
            (128, 128),
            (16384, 128),
            (16384, 512),
            (16384, 2048),
        ]
    } | {"a loop of a billion rounds, 16384 ranks": long_loop(10**9)}
    seconds: dict[str, list[float]] = {name: [] for name in modules}
    with tempfile.TemporaryDirectory() as folder:
        for index, text in enumerate(modules.values()):
            Path(folder, str(index)).write_text(text)
        # Taking turns spreads any drift of the machine over all of them.
        for _ in range(ROUNDS):
            for index, samples in enumerate(seconds.values()):
                start = time.perf_counter()
                options = ["--dtopt-verify-comm", "-o", "/dev/null"]
                subprocess.run([tool, f"{folder}/{index}", *options], check=True)
                samples.append(time.perf_counter() - start)
    print("median seconds of the whole command:")
    for name, samples in seconds.items():
        ops = modules[name].count("in @")
        print(f"  {name:42} {ops:7} transfers {statistics.median(samples):7.3f}")


if __name__ == "__main__":
    main()
