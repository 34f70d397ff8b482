# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Files and folders that no user can change but this one and root.

A write permission in an access control list shows as the group's, so modes tell all.
"""

import atexit
import contextlib
import functools
import os
import shutil
import stat
import tempfile
from pathlib import Path

FOLDER_MODE = 0o755


def _require(path: Path, status: os.stat_result, may_be_shared: bool = False) -> None:
    if status.st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{path} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not may_be_shared:
        raise PermissionError(f"other users can write to {path}")


def require(path: Path, kind: int) -> None:
    """Raises an OSError unless it is private and of this kind, such as S_IFREG."""
    status = path.lstat()
    if stat.S_IFMT(status.st_mode) != kind:
        raise PermissionError(f"{path} is a link, or another kind of file")
    _require(path, status)


def _descend(path: Path) -> Path:
    """Whoever can write to a folder on the way can swap what lies below it."""
    folder = Path("/")
    for name in path.parts:
        step = Path(os.path.normpath(folder / name))
        if not os.path.lexists(step):
            with contextlib.suppress(FileExistsError):
                step.mkdir(FOLDER_MODE)
        status = step.lstat()
        is_link = stat.S_ISLNK(status.st_mode)
        # In a sticky folder, such as /tmp, each user can replace only their own.
        _require(step, status, is_link or bool(status.st_mode & stat.S_ISVTX))
        if is_link:
            step.stat()  # Links that go round raise here.
            step = _descend(folder / step.readlink())
        folder = step
    return folder


def make_folder(path: Path) -> Path:
    """Makes what is missing of an absolute path, and gives it without links.

    Raises an OSError unless the folder, and the way to it, are private.
    """
    folder = _descend(path)
    require(folder, stat.S_IFDIR)
    return folder


@functools.cache
def folder_of_process() -> Path:
    """A temporary folder that lasts until the process ends.

    Its path leads through a descriptor, so it is private wherever the folder lies.
    """
    name = tempfile.mkdtemp(prefix="dtopt-cache-")
    atexit.register(shutil.rmtree, name, ignore_errors=True)
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    _require(Path(name), os.fstat(descriptor))
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")
