"""Parameters in the host's storage are all-gathered in pieces, whoever owns them."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s -k one_node %}
# RUN: %on_xpu %pytest %s -k one_node

from dataclasses import dataclass, field

import numpy as np
import pytest
import reference
from placed import Placed, PlacedJob
from sharded import cut, planned

RULES = {"muon": reference.Muon(), "adamw": reference.AdamW()}
# 1 KiB, so that pieces end inside tensors, and tensors inside pieces.
SMALL_PIECES = "comm-buffer-mb=0.001"


def staged(shape, rule, **options):
    return Placed(shape, rule, storage="staged", **options)


PARAMS = {
    "long": staged((1001,), "adamw"),
    # It has the offset of "long", which has several owners.
    "empty": staged((0,), "adamw"),
    "short": staged((3,), "adamw"),
    "table": staged((23, 9), "adamw"),
    "frozen": staged((5, 3), None),
    "tall": staged((67, 5), "muon"),
    "stack": staged((4, 7, 11), "muon"),
    "small": staged((2, 3), "muon"),
}
# The stack's owners alternate, and with four ranks the last owns no matrix.
OWNERS = {"tall": cut(2, 1), "stack": "dtopt.owners = array<i64: 0, 2, 0, 1>"}
OWNERS["small"] = "dtopt.owners = array<i64: 0>"


@dataclass
class StagedJob(PlacedJob):
    edits: dict = field(default_factory=dict)

    def module(self):
        text = super().module()
        for old, new in self.edits.items():
            assert old in text
            text = text.replace(old, new)
        return planned(text, OWNERS, "cut-matrices=false")


def check(job, pipeline):
    random = np.random.default_rng(0)
    wholes = job.start(random)
    inputs = job.advance(wholes, random, [0.05, 0.04])
    job.compare(job.run(inputs, pipeline=pipeline), wholes)


@pytest.mark.parametrize("pipeline", ["", SMALL_PIECES])
def test_one_node(pipeline):
    check(StagedJob({"dp": 3}, RULES, PARAMS), pipeline)


def test_messages_only():
    check(StagedJob({"dp": 4}, RULES, PARAMS), f"{SMALL_PIECES} shared-memory=false")


def test_two_nodes():
    nodes = {"[dp = 4]": "[dp = 4] {ranks_per_node = 2}"}
    check(StagedJob({"dp": 4}, RULES, PARAMS, edits=nodes), SMALL_PIECES)


def test_co_owners():
    shard = {
        "dtopt.group @alone axes []": "dtopt.group @dp axes [dp]",
        "reduced = true": "shard = @dp, reduced = true",
    }
    check(StagedJob({"copy": 2, "dp": 3}, RULES, PARAMS, edits=shard), SMALL_PIECES)


@pytest.mark.parametrize("buffer_mb, piece_mb", [(0.5, 0.5), (4, 1), (32, 4), (128, 8)])
def test_the_plan_counts_one_piece_of_8_mib(buffer_mb, piece_mb):
    def parameter_bytes(storage):
        params = {"w": Placed((1 << 20,), "adamw", storage=storage)}
        plan = PlacedJob({"dp": 2}, RULES, params).plan(f"comm-buffer-mb={buffer_mb}")
        return plan["memory"][0]["parameters"]

    assert parameter_bytes("staged") == parameter_bytes("hosted") + piece_mb * 2**20
