"""The cache uses nothing that another user could have written, and works regardless."""

# RUN: timeout 120 %pytest %s

import contextlib
import logging
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import dtopt
from dtopt.compiler import cache, private_files


@pytest.fixture
def fresh_home(tmp_path, monkeypatch):
    """A function that gives the folder that `setting` names."""

    def make(setting="XDG_CACHE_HOME"):
        (tmp_path / "tmp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
        for name in "DTOPT_CACHE_DIR", "XDG_CACHE_HOME":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(setting, str(tmp_path / "above/chosen"))
        return tmp_path / "above/chosen"

    # A process keeps its last resort, and what it has said.
    private_files.folder_of_process.cache_clear()
    cache._say_once.cache_clear()
    umask = os.umask(0o022)
    yield make
    os.umask(umask)


def fetch(text):
    entry = cache.fetch("key", lambda folder: (folder / "code").write_text(text))
    return entry / "code"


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


EXPOSURES = {
    "owner": owned_by_another,
    "group": lambda path: with_mode(path, 0o020),
    "world": lambda path: with_mode(path, 0o002),
}
each_exposure = pytest.mark.parametrize("expose", EXPOSURES.values(), ids=EXPOSURES)


@each_exposure
@pytest.mark.parametrize("height", range(-1, 5))
@pytest.mark.parametrize("setting", ["DTOPT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"])
def test_every_step_of_the_way_counts(fresh_home, caplog, setting, height, expose):
    """From an entry's files to the folders above the cache."""
    chosen = fresh_home(setting)
    code = fetch("old")
    assert code.is_relative_to(chosen) and fetch("new").read_text() == "old"
    path = code.with_name("index.json") if height < 0 else [code, *code.parents][height]
    with expose(path):
        assert fetch("new").read_text() == "new"
        assert fetch("newer").read_text() == "new"
    is_overruled = setting == "DTOPT_CACHE_DIR" and height > 1
    assert caplog.text.count(str(path)) == is_overruled


def test_a_sticky_folder_may_lie_above_the_cache_but_not_be_it(fresh_home):
    chosen = fresh_home()
    fetch("old")
    chosen.chmod(0o1777)
    assert fetch("new").read_text() == "old"
    (chosen / "dtopt").chmod(0o1777)
    assert fetch("new").read_text() == "new"


@pytest.mark.parametrize("height", [0, 1], ids=["file", "entry"])
def test_an_entry_and_its_files_are_no_links(fresh_home, height):
    chosen = fresh_home()
    code = fetch("old")
    path = [code, code.parent][height]
    path.symlink_to(path.rename(chosen / "moved"))
    assert fetch("new").read_text() == "new"


def test_a_link_must_be_ones_own_and_lead_through_private_folders(fresh_home):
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


def test_who_has_named_a_folder_hears_why_it_is_not_used(fresh_home, capsys):
    chosen = fresh_home("DTOPT_CACHE_DIR")
    fetch("old")
    chosen.chmod(0o775)
    # As in a program that has not set up logging.
    with mock.patch.object(logging.root, "handlers", []):
        assert fetch("new").read_text() == "new"
    said = capsys.readouterr().err
    assert f"write to {chosen}; " in said and "chmod go-w" in said


@each_exposure
@pytest.mark.parametrize("height", range(2, 5))
def test_the_temporary_folder_is_held_to_the_same_rules(fresh_home, height, expose):
    """It replaces a folder that cannot be written."""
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


def test_no_umask_opens_what_the_cache_makes(fresh_home):
    chosen = fresh_home()
    os.umask(0)
    library = compile_step().library
    made = [chosen.parent, *chosen.parent.rglob("*")]
    assert library in made
    assert not [path for path in made if path.stat().st_mode & 0o022]
    inode = library.stat().st_ino
    assert compile_step().library.stat().st_ino == inode


def test_with_no_private_place_a_step_compiles_and_stays_what_it_was(
    fresh_home, tmp_path
):
    fresh_home()
    os.umask(0)
    library = compile_step().library
    tmp_path.chmod(0o777)
    compiled = compile_step()
    assert not compiled.library.samefile(library)
    holder = compiled.library.resolve().parents[1]
    holder.rename(holder.with_name("moved"))
    assert compiled.library.read_bytes() == library.read_bytes()
    assert list(dtopt.Job(compiled).params) == ["w"]
