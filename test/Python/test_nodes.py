"""An optimizer's plan for GPUs cuts a matrix among those of one machine."""
# RUN: %pytest %s

import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest
from plans import dtopt_opt

from dtopt.optimizer.agreement import Declaration
from dtopt.optimizer.machines import find_nodes
from dtopt.optimizer.programs import Programs
from dtopt.optimizer.specs import GroupSpec, ParamSpec


def nodes_of(ranks):
    """Each rank is a host name and an environment."""
    claims = []
    host = SimpleNamespace(all_gather=lambda claim: claims.append(claim) or claims)
    for name, settings in ranks:
        with (
            mock.patch("socket.gethostname", return_value=name),
            mock.patch.dict(os.environ, settings),
        ):
            nodes = find_nodes(host, "cuda")
    return nodes


def test_visible_devices_do_not_part_a_machine():
    ranks = [("a", {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in "001"]
    assert nodes_of(ranks) == [0, 0, 0]


def test_nccl_host_ids_part_a_machine():
    assert nodes_of([("a", {"NCCL_HOSTID": name}) for name in "xyx"]) == [0, 1, 0]


def teams_on(layout, count):
    """The machines of the owners of each of `count` matrices."""
    nodes = nodes_of([(name, {}) for name in layout])
    params = [ParamSpec(f"w{n}", (4096, 14336), "bf16", "bf16") for n in range(count)]
    group = Declaration(GroupSpec("muon", {}, tuple(params)), [range(len(nodes))])
    text = Programs(nodes, [group], 0, may_reorder=True).module().text
    pipeline = "--dtopt-pipeline=target=cuda until=planned plan=-"
    result = dtopt_opt(text, pipeline, "-o", "/dev/null")
    assert result.returncode == 0, result.stderr
    by_position = sorted(layout, key=layout.index)
    if by_position != list(layout):
        order = sorted(range(len(nodes)), key=nodes.__getitem__)
        assert f"ranks [{order}]" in text, text
    matrices = json.loads(result.stdout)["matrices"]
    return sorted("".join(by_position[p] for p in row["owners"]) for row in matrices)


@pytest.mark.parametrize(
    ("layout", "count", "teams"),
    [
        pytest.param("aaaa", 1, ["aaaa"], id="aaaa"),
        pytest.param("abcd", 1, ["a"], id="abcd"),
        pytest.param("aaaabbbb", 2, ["aaaa", "bbbb"], id="aaaabbbb"),
        pytest.param("abababab", 2, ["aaaa", "bbbb"], id="abababab"),
        pytest.param("aaaabbb", 3, ["aa", "aa", "bb"], id="aaaabbb"),
    ],
)
def test_owners_share_a_machine(layout, count, teams):
    assert teams_on(layout, count) == teams
