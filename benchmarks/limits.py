"""Time and peak memory of dtopt-compile on very large jobs, and on too large ones."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

MILLION = 2**20
ALL = "attributes {dtopt.ranks = #dtopt.ranks<>}"
STEP = f"""
dtopt.muon @muon
dtopt.adamw @adam
func.func @update(%lr: f32 {{dtopt.uniform = "lr"}}) {ALL} {{
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  dtopt.step @muon lr %lr : f32
  dtopt.step @adam lr %lr : f32
  dtopt.zero_grads
  return
}}"""


def params(count: int, shape: str, attributes: str, prefix: str = "p") -> str:
    declaration = f"tensor<{shape}xbf16> {{optimizer = {attributes}}}"
    return "".join(f"dtopt.param @{prefix}{n} : {declaration}\n" for n in range(count))


def step(ranks: int, declarations: str) -> str:
    return f"dtopt.mesh [dp = {ranks}]\n{declarations}{STEP}"


def entries(bodies: Iterable[tuple[str, str]]) -> str:
    return "".join(
        f"func.func @f{n}(%x: tensor<8xf32>) attributes {{dtopt.program = "
        f'"forward", dtopt.ranks = #dtopt.ranks<{ranks}>}} {{\n{body}\nreturn\n}}\n'
        for n, (ranks, body) in enumerate(bodies)
    )


def doubling_calls(depth: int) -> str:
    bodies = ["dtopt.barrier in @dp\n"]
    bodies += [f"func.call @g{n}() : () -> ()\n" * 2 for n in range(depth)]
    return (
        "dtopt.mesh [dp = 2]\ndtopt.group @dp axes [dp]\n"
        + "".join(
            f"func.func private @g{n}() {{\n{body}return\n}}\n"
            for n, body in enumerate(bodies)
        )
        + entries([("", f"func.call @g{depth}() : () -> ()")])
    )


def stages(ranks: int) -> str:
    """16 stages with 64 places for experts, each with parameters of its own."""
    text = f"""dtopt.mesh [pp = 16, dp = {ranks // 1024}, ep = 64]
        dtopt.group @pipe axes [pp]
        dtopt.group @dp axes [dp]
        dtopt.color @experts {{sync = @dp}}\n"""
    for place in range(1024):
        holders = f"#dtopt.ranks<pp = {place // 64}, ep = {place % 64}>"
        attributes = f"@muon, color = @experts, ranks = {holders}"
        text += params(2, "8x2048x7168", attributes, f"e{place}_")
    receive = "%y = dtopt.recv from {} in @pipe : tensor<8xf32>\n".format
    send = "dtopt.send %x to {} in @pipe : tensor<8xf32>\n".format
    bodies = [
        (f"pp = {n}", receive(n - 1) * (n > 0) + send(n + 1) * (n < 15))
        for n in range(16)
    ]
    return text + entries(bodies) + STEP


def ring(ranks: int, rounds: int = 1) -> str:
    """The verifier has to follow every rank."""
    body = f"""%zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %last = arith.constant {ranks - 1} : index
        %size = arith.constant {ranks} : index
        %rounds = arith.constant {rounds} : index
        %rank = dtopt.rank in @dp
        %up = arith.addi %rank, %one : index
        %down = arith.addi %rank, %last : index
        %next = arith.remui %up, %size : index
        %previous = arith.remui %down, %size : index
        scf.for %round = %zero to %rounds step %one {{
          %batch = dtopt.start {{
            dtopt.send %x to %next in @dp : tensor<8xf32>
            %y = dtopt.recv from %previous in @dp : tensor<8xf32>
          }} : !dtopt.future<>
          dtopt.wait %batch : !dtopt.future<>
        }}"""
    return f"dtopt.mesh [dp = {ranks}]\ndtopt.group @dp axes [dp]\n" + entries(
        [("", body)]
    )


def listed(ranks: int) -> str:
    return step(
        ranks,
        f"dtopt.group @all ranks [{list(range(ranks))}]\n"
        "dtopt.color @c {sync = @all}\n"
        + params(100, "4096x4096", "@muon, color = @c"),
    )


DENSE = params(1000, "4096x4096", "@muon") + params(1000, "4096", "@adam", "b")
CASES: dict[str, Callable[[], str]] = {
    "2^24 ranks": lambda: step(2**24, DENSE),
    "2^24 ranks, experts in a pipeline": lambda: stages(2**24),
    "2^20 ranks, listed": lambda: listed(MILLION),
    "2^20 ranks in a ring": lambda: ring(MILLION),
    "2^20 parameters, AdamW": lambda: step(1024, params(MILLION, "256", "@adam")),
    "2^20 parameters, Muon": lambda: step(1024, params(MILLION, "16x16", "@muon")),
    "2^14 buckets": lambda: step(1024, params(2**14, "4096x4096", "@adam")),
    "2^22 matrices": lambda: step(1024, params(1, f"{2**22}x64x64", "@muon")),
    "2^48 elements": lambda: step(1024, params(1, f"{2**48}", "@adam")),
    "2^24 ranks in a ring": lambda: ring(2**24),
    "2^20 ranks in a ring, 1,000 rounds": lambda: ring(MILLION, 1000),
    "2^40 calls": lambda: doubling_calls(40),
}


def measure(command: list[str]) -> str:
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    outcome = said.partition("error: ")[2][:60] if status else "compiled"
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return (
        f"{seconds:6.1f} s ({processor:.1f} s of CPU) "
        f"{usage.ru_maxrss / 2**20:5.2f} GiB  {outcome or status}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", default="build/bin/dtopt-compile")
    parser.add_argument("--pipeline", default="")
    parser.add_argument("--only", default="", help="the cases with this in their name")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, write in CASES.items():
            if options.only not in name:
                continue
            Path(folder, "step.mlir").write_text(write())
            command = [
                options.compile,
                f"{folder}/step.mlir",
                "-o",
                f"{folder}/step.so",
            ]
            figures = measure([*command, f"--pipeline={options.pipeline}"])
            print(f"{name:36} {figures}", flush=True)


if __name__ == "__main__":
    main()
