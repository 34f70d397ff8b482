"""Includes and imports point one way, as the tables of docs/architecture.md say."""
# RUN: %pytest %s

import ast
import re

from manual import ROOT, read


def table(heading):
    """What each row's first cell names, and what its second says that those use."""
    section = read("docs/architecture.md").split(f"### {heading}\n")[1].split("\n#")[0]
    uses = {}
    for names, cell in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", section):
        direct = re.findall(r"`(.*?)`", cell)
        # A row may name only those above it, so there can be no cycle.
        used = set(direct).union(*(uses[name] for name in direct))
        uses |= dict.fromkeys(re.findall(r"`(.*?)`", names), used)
    return uses


def hold(uses, part, used, file):
    assert part in uses, f"docs/architecture.md has no row for {part}, of {file}"
    assert used in {part, *uses[part]}, f"{file}: {part} may not use {used}"


def includes(file):
    return re.findall(r'(?m)^#include ["<](.*)[">]', file.read_text())


def test_includes():
    folders = table("C++")
    for top in ROOT / "lib", ROOT / "include/dtopt":
        for file in [*top.rglob("*.h"), *top.rglob("*.cpp")]:
            part = file.relative_to(top).parts[0]
            for header in includes(file):
                first, *rest = header.split("/")
                assert first != "..", f"{file}: {header}"
                assert part != "Runtime" or first not in ("llvm", "mlir"), file
                hold(folders, part, rest[0] if first == "dtopt" else part, file)


def test_includes_within_the_runtime():
    # The runtime's core reaches a back end only through the tables of Backend.h, and a
    # back end reaches the watch only through the functions of Watch.h.
    runtime = ROOT / "lib/Runtime"
    parts = {folder.name for folder in runtime.iterdir() if folder.is_dir()}
    inner_uses = {"Core": {"Watch"}, "Checkpoint": {"Core"}, "Xpu": {"Cpu"}}
    for file in runtime.glob("*/*.*"):
        part = file.parent.name
        shut = parts - {part, *inner_uses.get(part, ())}
        for header in set(includes(file)) - {"dtopt-c/Watch.h"}:
            used = header.removeprefix("dtopt-c/").removesuffix(".h").split("/")[0]
            assert used not in shut, f"{file}: {header}"


def test_imports():
    package = ROOT / "python/dtopt"
    packages = table("Python")
    subpackages = {file.parent.name for file in package.glob("*/__init__.py")}
    for file in package.glob("*/**/*.py"):
        *folder, _ = file.relative_to(package.parent).parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level = getattr(node, "level", 0)
                start = folder[: len(folder) + 1 - level] if level else []
                for alias in node.names:
                    path = [*start, getattr(node, "module", None), alias.name]
                    first, second, *_ = f"{'.'.join(filter(None, path))}.".split(".")
                    if first == "dtopt" and second in subpackages:
                        hold(packages, folder[1], second, file)
