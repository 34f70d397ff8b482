"""Compiles the GPU check's modules, works out their results, and writes the archive."""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cases import communication, foreign, steps, timed
from gpucheck.case import Case
from gpucheck.manifest import MODULE, Manifest, case_folder, timed_folder
from gpucheck.runtime import LIBRARIES

HERE = Path(__file__).resolve().parent
SIZE_LIMIT = 60_000_000
RANK_COUNTS = [1, 2, 3, 4, 8]


class CompileError(Exception):
    pass


def write_module(folder: Path, text: str) -> Path:
    folder.mkdir(parents=True)
    (folder / "module.mlir").write_text(text)
    return folder


def compile_module(build: Path, folder: Path) -> None:
    tool = build / "bin/dtopt-compile"
    result = subprocess.run(
        [tool, folder / "module.mlir", "--pipeline=target=cuda", "-o", folder / MODULE],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise CompileError(f"cannot compile {folder.name}:\n{result.stderr}")
    (folder / MODULE).with_suffix(".h").unlink()


def choose_function(build: Path, scratch: Path) -> str:
    try:
        compile_module(build, write_module(scratch, foreign.module(1, "tanh")))
    except CompileError as error:
        if "libdevice" not in str(error):
            raise
        print("There is no libdevice (set CUDA_HOME), so the check will not cover it.")
        return "absf"
    return "tanh"


def revision() -> str:
    command = ["git", "-C", str(HERE), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "of an unknown revision"


def assemble(root: Path, build: Path, rank_counts: list[int], function: str) -> None:
    cases: dict[str, tuple[Callable[[int], tuple[str, Case]], str]] = {
        "rules": (
            steps.rules,
            "SGD, AdamW and Muon in four types, clipped, and skipped on overflow",
        ),
        "muon": (steps.muon, "iterated in f32 and f16, with stacks and splits"),
        "communication": (communication.communication, "every op in every type"),
        "foreign": (
            partial(foreign.regression, function=function),
            f"linalg and math.{function} around a step",
        ),
    }
    shapes = timed.shapes()
    folders = [write_module(timed_folder(root, n), timed.module(n)) for n in shapes]
    for name, (make, _) in cases.items():
        for ranks in rank_counts:
            text, case = make(ranks)
            folders.append(write_module(case_folder(root, name, ranks), text))
            case.save(folders[-1])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(partial(compile_module, build), folders))

    titles = {name: title for name, (_, title) in cases.items()}
    Manifest(revision(), rank_counts, titles, ["rules", "muon"], shapes).save(root)
    for script in ("check.py", "worker.py"):
        shutil.copy(HERE / script, root)
    shutil.copy(HERE.parent.parent / "LICENSE", root)
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(HERE / "gpucheck", root / "gpucheck", ignore=no_caches)
    (root / "lib").mkdir()
    for library in LIBRARIES:
        shutil.copy(build / "lib" / library, root / "lib")


def pack(archive: Path, build: Path, rank_counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, draft = Path(folder, "gpu-check"), Path(folder, "draft")
        assemble(
            root, build, rank_counts, choose_function(build, Path(folder, "trial"))
        )
        with tarfile.open(draft, "w:gz", compresslevel=6) as file:
            file.add(root, root.name)
        size = draft.stat().st_size
        if size >= SIZE_LIMIT:
            sys.exit(
                f"pack.py: {size:,} bytes is not under the limit of {SIZE_LIMIT:,}"
            )
        shutil.copyfile(draft, archive)
    print(f"Wrote {archive} ({size / 1e6:.1f} MB). On the machine with the GPU:")
    print(f"  tar xf {archive.name} && python3 gpu-check/check.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--build", type=Path, default=HERE.parent.parent / "build")
    parser.add_argument(
        "--ranks", type=int, nargs="+", choices=RANK_COUNTS, default=RANK_COUNTS
    )
    args = parser.parse_args()
    try:
        pack(args.archive, args.build, sorted(set(args.ranks)))
    except (CompileError, OSError) as error:
        sys.exit(f"pack.py: {error}")


if __name__ == "__main__":
    main()
