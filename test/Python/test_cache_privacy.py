"""The cache uses nothing that another user could have written, and works regardless."""

# RUN: timeout 120 %python %s

import contextlib
import io
import itertools
import os
import tempfile
from pathlib import Path
from unittest import mock

import dtopt
from dtopt.compiler import cache

scratch = tempfile.TemporaryDirectory()
cases = itertools.count()
os.umask(0o022)


def fresh_home(setting="XDG_CACHE_HOME"):
    """Gives the folder that `setting` names."""
    home = Path(scratch.name, str(next(cases))).resolve()
    (home / "tmp").mkdir(parents=True)
    tempfile.tempdir = str(home / "tmp")
    for name in "DTOPT_CACHE_DIR", "XDG_CACHE_HOME":
        os.environ.pop(name, None)
    os.environ[setting] = str(home / "above/chosen")
    return home / "above/chosen"


def fetch(text):
    """A key for each case, as the last resort is one folder for the whole process."""
    key = Path(tempfile.tempdir).parent.name
    return cache.fetch(key, lambda folder: (folder / "code").write_text(text)) / "code"


@contextlib.contextmanager
def owned_by_another(path):
    """Only root can give a file away, so this stands in for chown."""
    lstat, inode = Path.lstat, path.lstat().st_ino

    def pretend(asked):
        mode, number, device, links, owner, *rest = lstat(asked)
        owner = os.geteuid() + 1 if number == inode else owner
        return os.stat_result((mode, number, device, links, owner, *rest))

    with mock.patch.object(Path, "lstat", pretend):
        yield


@contextlib.contextmanager
def with_mode(path, bits):
    path.chmod(path.stat().st_mode | bits)
    yield


# Every step of the way counts, from the folders above the cache to an entry's files.
exposures = [
    owned_by_another,
    lambda path: with_mode(path, 0o020),
    lambda path: with_mode(path, 0o002),
]
for setting in "DTOPT_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
    for expose, height in itertools.product(exposures, range(-1, 5)):
        chosen = fresh_home(setting)
        code = fetch("old")
        assert code.is_relative_to(chosen) and fetch("new").read_text() == "old"
        path = (
            code.with_name("index.json")
            if height < 0
            else [code, *code.parents][height]
        )
        with expose(path), contextlib.redirect_stderr(io.StringIO()) as said:
            assert fetch("new").read_text() == "new", (setting, path)
            assert fetch("newer").read_text() == "new", (setting, path)
        is_overruled = setting == "DTOPT_CACHE_DIR" and height > 1
        assert said.getvalue().count(str(path)) == is_overruled, said.getvalue()

# A sticky folder may lie above the cache, but not be the cache.
chosen = fresh_home()
fetch("old")
chosen.chmod(0o1777)
assert fetch("new").read_text() == "old"
(chosen / "dtopt").chmod(0o1777)
assert fetch("new").read_text() == "new"

# An entry and its files are no links.
for height in range(2):
    chosen = fresh_home()
    code = fetch("old")
    path = [code, code.parent][height]
    path.symlink_to(path.rename(chosen / "moved"))
    assert fetch("new").read_text() == "new"

# A link on the way must be one's own, and lead through private folders.
chosen = fresh_home()
fetch("old")
real = chosen.parents[1] / "disk/real"
real.parent.mkdir()
chosen.rename(real)
chosen.symlink_to("../disk/real")
assert fetch("new").is_relative_to(real) and fetch("new").read_text() == "old"
with owned_by_another(chosen):
    assert fetch("new").read_text() == "new"
real.parent.chmod(0o777)
assert fetch("new").read_text() == "new"
chosen.unlink()
chosen.symlink_to(chosen)
assert fetch("new").read_text() == "new"

# Who has named a folder hears why it is not used, and what to do.
chosen = fresh_home("DTOPT_CACHE_DIR")
fetch("old")
chosen.chmod(0o775)
with contextlib.redirect_stderr(io.StringIO()) as said:
    assert fetch("new").read_text() == "new"
assert f"write to {chosen}; " in said.getvalue() and "chmod go-w" in said.getvalue()

# What replaces a folder that cannot be written is held to the same rules.
for expose, height in itertools.product(exposures, range(2, 5)):
    fresh_home().parent.touch()
    code = fetch("old")
    assert code.parents[3] == Path(tempfile.tempdir)
    assert code.parents[2].stat().st_mode & 0o777 == 0o700
    with expose(code.parents[height - 1]):
        assert fetch("new").read_text() == "new"


def compile_step():
    b = dtopt.Builder(dp=1)
    b.param("w", [4], optimizer=b.rule("sgd"))
    f = b.entry("update")
    f.sync_grads()
    f.step("sgd", f.argument("f32", uniform="lr"))
    return b.module().compile()


# No umask opens what the cache makes.
chosen = fresh_home()
os.umask(0)
library = compile_step().library
made = [chosen.parent, *chosen.parent.rglob("*")]
assert library in made and not [path for path in made if path.stat().st_mode & 0o022]
inode = library.stat().st_ino
assert compile_step().library.stat().st_ino == inode

# With no private place at all, a step still compiles, and stays the one that it was.
Path(scratch.name).chmod(0o777)
compiled = compile_step()
assert not compiled.library.samefile(library)
holder = compiled.library.resolve().parents[1]
holder.rename(holder.with_name("moved"))
assert compiled.library.read_bytes() == library.read_bytes()
assert list(dtopt.Job(compiled).params) == ["w"]
