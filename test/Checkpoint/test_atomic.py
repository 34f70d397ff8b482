"""Whatever ends a save, the last checkpoint stays whole and nothing piles up."""
# RUN: env MPIRUN="%mpirun" \
# RUN:   DISK=%build/lib/libdtopt-test-disk.so %python %s

import fcntl
import itertools
import os
import random
import re
import unittest
from pathlib import Path

from checkpoints import InFolder, bits, mixed_job, read, sealed


def drafts():
    return list(Path().glob("**/.dtopt-saving*"))


def fault(text, *traits):
    settings = {"LD_PRELOAD": os.environ["DISK"], "DISK_FAULT": text}
    return settings | dict.fromkeys(traits, "1")


class Atomic(InFolder):
    def setUp(self):
        super().setUp()
        self.run_job(mixed_job(2), "--steps=2", "--save=at-{step}", "--save-every=1")
        self.compile(mixed_job(2))
        self.old, self.new = (bits(read(f"at-{step}")[0]) for step in (1, 2))

    def calls(self, rank, *traits):
        result = self.launch(
            "load at-2", "save at-2", **fault(f"{rank} 0 show", *traits)
        )
        return re.findall("disk: (.*)", result.stderr)

    def expect(self, path, expected):
        tensors, metadata = read(path)
        self.assertEqual(metadata, sealed(tensors, metadata))
        self.assertEqual(bits(tensors), expected)

    def test_kills_and_a_full_disk(self):
        calls = [self.calls(rank) for rank in (0, 1)]
        self.assertEqual(
            [[call for call, _ in itertools.groupby(own)] for own in calls],
            [
                ["data", "flush", "header", "flush", "link", "rename", "folder"],
                ["data", "flush"],
            ],
        )
        last = len(calls[0])
        draw = random.Random(0)
        moments = [(rank, draw.randrange(2, len(calls[rank]))) for rank in (0, 1, 1)]
        moments += [(0, 1), (1, len(calls[1])), *((0, last - n) for n in (5, 4, 2, 1))]
        for rank, call in moments:
            commands = "load at-2", "save at-1"
            killed = self.launch(*commands, **fault(f"{rank} {call} kill"))
            self.assertNotEqual(killed.returncode, 0)
            self.expect("at-1", self.old)
            # Only a kill between the link and the rename leaves something.
            self.assertEqual(len(drafts()), (rank, call) == (0, last - 1))

            answers = self.host(*commands, "save other", **fault(f"{rank} {call} full"))
            error = "cannot save at-1: No space left on device"
            self.assertEqual(answers, ["done", f"{error} (on rank {rank})", "done"])
            self.expect("at-1", self.old)
            self.assertEqual(drafts(), [])
        self.launch(*commands, **fault(f"0 {last} kill"))
        self.expect("at-1", self.new)

    def test_drafts_that_need_a_name(self):
        for trait in "DISK_NEEDS_NAMES", "DISK_FAR":
            self.assertEqual(
                [call for call, _ in itertools.groupby(self.calls(0, trait))],
                ["flush", "data", "flush", "header", "flush", "rename", "folder"],
            )
            self.expect("at-2", self.new)
        [answer] = self.host("save at-2", **fault("1 2 full", "DISK_FAR"))
        self.assertIn("No space left", answer)
        self.assertEqual(drafts(), [])

        # A draft of another name goes too, unless its job is still alive.
        self.launch("save first", **fault("0 2 kill", "DISK_FAR"))
        [draft] = drafts()
        with draft.open("r+") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            self.launch("load at-1", "save second", **fault("0 2 kill", "DISK_FAR"))
            self.assertEqual(len(drafts()), 2)
        # Another machine's lock may not show here, so its draft gets an hour.
        young, old = Path(".dtopt-saving-young"), Path(".dtopt-saving-old")
        young.touch()
        old.touch()
        os.utime(old, (0, 0))
        self.assertEqual(self.host("load at-1"), ["done"])
        self.assertEqual(drafts(), [young])

    def test_a_file_that_changes_after_its_check(self):
        Path("at-1").rename("changing")
        [answer] = self.host("load changing", **fault(""))
        self.assertIn("since it was checked; the job is half loaded", answer)

    def test_places(self):
        for folder in "disk-0", "disk-1":
            Path(folder).mkdir()
        os.mkfifo("pipe")
        Path("link").symlink_to("at-1")
        Path("at-1").chmod(0o640)
        cases = {
            "disk-#/c": "a file system that all ranks see (on rank 1)",
            "c-#": "all ranks write one file, but c-1 is another",
            "nowhere/c": "cannot save nowhere/c: No such file or directory",
            "pipe": "cannot save pipe: it is not a regular file",
            "disk-0": "cannot save disk-0: it is a folder",
            "link": "done",
            "n" * 255: "done",
        }
        _, *answers = self.host("load at-2", *(f"save {path}" for path in cases))
        for expected, answer in zip(cases.values(), answers, strict=True):
            self.assertIn(expected, answer)
        self.expect("at-1", self.new)
        self.assertTrue(Path("link").is_symlink())
        self.assertEqual(Path("at-1").stat().st_mode & 0o777, 0o640)
        self.assertEqual(drafts(), [])


unittest.main()
