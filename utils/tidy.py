"""Runs clang-tidy on the files that have changed since they last passed.

A file counts as changed if it, a header that it includes, its flags, the checks or
the tool have. Passes are kept in the user's cache, so fresh checkouts share them.
Files that a unity build compiles as one are checked as one.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dtopt/tidy")


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


def read_dependencies(build: Path) -> dict[Path, list[Path]]:
    """For each source file, what Ninja saw it include in the last build."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    dependencies = {}
    for block in listing.split("\n\n"):
        paths = [(build / line.strip()).resolve() for line in block.splitlines()[1:]]
        if paths:
            dependencies[paths[0]] = paths
    return dependencies


def stamp_for(tool_version: bytes, command: str, inputs: list[Path]) -> Path:
    key = hashlib.sha256(tool_version + command.replace(str(ROOT), "").encode())
    configs = [CONFIG, *(folder / CONFIG.name for folder in inputs[0].parents)]
    for path in [*filter(Path.exists, configs), *inputs]:
        key.update(digest(path))
    return CACHE / key.hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool")
    parser.add_argument("build", type=Path)
    args = parser.parse_args()
    version = subprocess.check_output([args.tool, "--version"]).splitlines()[0]
    dependencies = read_dependencies(args.build)
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    own = {
        ROOT / name for name in subprocess.check_output(listing, text=True).split("\n")
    }
    stamps = {}
    for entry in json.loads((args.build / "compile_commands.json").read_text()):
        inputs = dependencies[Path(entry["file"]).resolve()]
        # Nanobind is built from its sources.
        if not own.isdisjoint(inputs):
            stamps[entry["file"]] = stamp_for(version, entry["command"], inputs)
    changed = [file for file, stamp in stamps.items() if not stamp.exists()]
    CACHE.mkdir(parents=True, exist_ok=True)

    def check(file: str) -> bool:
        command = [args.tool, "--quiet", "-p", args.build, file]
        if Path(file).resolve() not in own:
            command.append(f"--config-file={CONFIG}")
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            stamps[file].touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faulty = list(pool.map(check, changed)).count(False)
    print(f"clang-tidy: checked {len(changed)} of {len(stamps)} files, {faulty} faulty")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
