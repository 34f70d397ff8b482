# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The folder of compiled steps, which any number of processes may share.

An entry is a folder that appears whole, by a rename, and lists its files' hashes. The
lock only saves work: nothing depends on a file system honouring it. Entries are code,
so only what no other user could have written is used.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from dtopt.compiler import private_files
from dtopt.diagnostics import Error

_LAYOUT = "steps-v1"
_INDEX = "index.json"
# After this long, whoever holds a lock or an unfinished entry is taken to be stuck.
_STALE_SECONDS = 900
_DEFAULT_LIMIT_MB = 1024
# A job may be about to load an entry, or on NFS still be paging its library in.
_EVICTION_AGE_SECONDS = 7 * 24 * 3600


def directory() -> Path:
    """DTOPT_CACHE_DIR, or else dtopt in the user's cache folder."""
    if chosen := os.environ.get("DTOPT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    return Path(base, "dtopt") if os.path.isabs(base) else _temporary()


def _temporary() -> Path:
    folder = Path(tempfile.gettempdir(), f"dtopt-cache-{os.geteuid()}")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700)
    return folder


def _limit_bytes() -> int:
    text = os.environ.get("DTOPT_CACHE_MB") or str(_DEFAULT_LIMIT_MB)
    if not re.fullmatch(r"[0-9]{1,12}", text.strip()):
        raise Error(f"DTOPT_CACHE_MB is a whole number of MiB, not {text!r}")
    return int(text) << 20


def _hashes(entry: Path) -> dict[str, str]:
    return {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest()
        for file in entry.iterdir()
        if file.name != _INDEX and not file.name.startswith(".")
    }


def _is_intact(entry: Path, key: str) -> bool:
    try:
        private_files.require(entry, stat.S_IFDIR)
        for file in entry.iterdir():
            private_files.require(file, stat.S_IFREG)
        index = json.loads((entry / _INDEX).read_bytes())
        return bool(index == {"key": key, "files": _hashes(entry)})
    except (OSError, ValueError, RecursionError):
        return False


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Goes on without the lock if its holder is stuck, or the file system has none."""
    from filelock import FileLock

    lock = FileLock(path, timeout=_STALE_SECONDS, mode=0o600)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(lock)
        yield


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _sweep(root: Path) -> None:
    """Removes what killed writers have left, and the locks of finished ones."""
    for left in [*root.glob("unfinished-*"), *root.glob("*.lock")]:
        with contextlib.suppress(OSError):
            if _age(left) > _STALE_SECONDS:
                (shutil.rmtree if left.is_dir() else os.unlink)(left)


def _evict(root: Path, limit: int, trash: Path) -> None:
    """Moves the least recently used entries into `trash`, until the rest fit."""
    entries = []
    for index in root.glob(f"*/{_INDEX}"):
        with contextlib.suppress(OSError):
            size = sum(file.stat().st_size for file in index.parent.iterdir())
            entries.append((_age(index.parent), size, index.parent))
    for _, size, entry in sorted(entries):
        limit -= size
        with contextlib.suppress(OSError):
            if limit < 0 and _age(entry) > _EVICTION_AGE_SECONDS:
                entry.rename(trash / entry.name)


def _fetch_from(root: Path, key: str, fill: Callable[[Path], None]) -> Path:
    entry, limit = root / key, _limit_bytes()
    with contextlib.suppress(OSError):
        os.utime(entry, follow_symlinks=False)
    if _is_intact(entry, key):
        return entry
    with _locked(root / f"{key}.lock"):
        if _is_intact(entry, key):
            return entry
        _sweep(root)
        with tempfile.TemporaryDirectory(
            prefix="unfinished-", dir=root, ignore_cleanup_errors=True
        ) as scratch:
            fresh = Path(scratch, "fresh")
            fresh.mkdir(private_files.FOLDER_MODE)
            fill(fresh)
            index = {"key": key, "files": _hashes(fresh)}
            (fresh / _INDEX).write_text(json.dumps(index))
            # Whatever the umask let them be, nobody else can reach them in `scratch`.
            for file in fresh.iterdir():
                file.chmod(file.stat().st_mode & private_files.FOLDER_MODE)
            if os.path.lexists(entry) and not _is_intact(entry, key):
                entry.rename(Path(scratch, "damaged"))
            try:
                fresh.rename(entry)
            except OSError:
                if not _is_intact(entry, key):
                    raise
            _evict(root, limit, Path(scratch))
    return entry


def _root_in(folder: Path) -> Path:
    return private_files.make_folder(private_files.make_folder(folder) / _LAYOUT)


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("dtopt").warning(message)


def fetch(key: str, fill: Callable[[Path], None]) -> Path:
    """The entry's folder. If there is none, `fill` writes its files first."""
    try:
        return _fetch_from(_root_in(directory()), key, fill)
    except OSError as problem:
        first = str(problem)
    if os.environ.get("DTOPT_CACHE_DIR"):
        _say_once(
            f"dtopt: a temporary folder replaces DTOPT_CACHE_DIR: {first}; name a "
            "folder of your own, with `chmod go-w` on it and those above it"
        )
    with contextlib.suppress(OSError):
        return _fetch_from(_root_in(_temporary()), key, fill)
    try:
        return _fetch_from(private_files.folder_of_process(), key, fill)
    except OSError as last:
        raise Error(
            f"cannot keep a compiled step ({first}; {last}); "
            "set DTOPT_CACHE_DIR to a folder that only you can write to"
        ) from last
