"""Installs a wheel into a fresh virtual environment, and uses it there.

Where a mount namespace can be had, the system's LLVM, MPI, BLAS and compilers are
hidden meanwhile. The packages that the wheel depends on are borrowed from this Python.
"""

import argparse
import glob
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HIDDEN_LIBRARIES = (
    "LLVM MLIR blas edit event gfortran hwloc icu lapack mpi munge open-pal open-rte "
    "openblas pmix quadmath xml2 z3"
)
HIDDEN = [
    *(f"/usr/lib/*-linux-gnu/lib{name}*" for name in HIDDEN_LIBRARIES.split()),
    *(f"/usr/lib/*-linux-gnu/{name}*" for name in ["hwloc", "open", "pmix"]),
    *(f"/usr/bin/{name}" for name in ["cc", "gcc", "ld", "ld.[bgl]*", "orte*"]),
    *["/usr/lib/llvm-*", "/usr/lib/gcc", "/etc/openmpi", "/usr/share/openmpi"],
    str(ROOT / "python"),
]
NAMESPACE = ["unshare", "--map-root-user", "--mount"]


def hide(empty: Path) -> None:
    """Only for a process that has a mount namespace of its own."""
    paths = {Path(path).resolve() for pattern in HIDDEN for path in glob.glob(pattern)}
    for path in filter(Path.exists, sorted(paths)):
        cover = empty if path.is_dir() else os.devnull
        subprocess.run(["mount", "--bind", cover, path], check=True)


def install(wheel: Path, home: Path) -> Path:
    """Gives the environment's bin folder."""
    venv.create(home / "venv", symlinks=True)
    tools = home / "venv/bin"
    pip = [sys.executable, "-m", "pip", "--python", str(tools / "python")]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", wheel], check=True)
    [packages] = home.glob("venv/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tools


def use(wheel: Path, is_apart: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="dtopt wheel ") as folder:
        home = Path(folder)
        tools = install(wheel, home)
        shutil.copytree(ROOT / "examples", home / "examples")
        shutil.copy(ROOT / "test/Python/Inputs/use_wheel.py", home)
        if is_apart:
            (home / "empty").mkdir()
            hide(home / "empty")
        environment = {"HOME": folder, "PATH": f"{tools}:/usr/bin:/bin"}
        command = ["timeout", "300", "python", "use_wheel.py"]
        subprocess.run(command, cwd=home, env=environment, check=True)
    state = "hidden" if is_apart else "NOT hidden, as there are no mount namespaces"
    print(f"The wheel works. The system's LLVM, MPI, BLAS and compilers were {state}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--left-namespace", help=argparse.SUPPRESS)
    args = parser.parse_args()
    namespace = os.readlink("/proc/self/ns/mnt")
    if not args.left_namespace and shutil.which(NAMESPACE[0]):
        trial = [*NAMESPACE, "mount", "--bind", os.devnull, __file__]
        if subprocess.run(trial, capture_output=True, check=False).returncode == 0:
            again = [sys.executable, *sys.argv, f"--left-namespace={namespace}"]
            os.execvp(NAMESPACE[0], [*NAMESPACE, *again])
    use(args.wheel.absolute(), args.left_namespace not in (None, namespace))


if __name__ == "__main__":
    main()
