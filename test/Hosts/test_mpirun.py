"""dtopt-run on two ranks of each of two hosts, and then with their link cut."""
# RUN: %pytest %s

import time

import numpy as np
import pytest
import reference
from environment import MPIEXEC
from hosts import PATIENCE, Hosts, wait_until
from safetensors.numpy import load_file, save_file
from sharded import Job, Param, assert_close

LIMIT = 4
IN_BLOCKS, IN_TURN = ("ranks_per_node = 2", "slot"), ("nodes = [0, 1, 0, 1]", "node")
JOB = Job(
    {"dp": 4},
    {"adamw": reference.AdamW(), "muon": reference.Muon()},
    {
        "long": Param((100_003,), "adamw"),
        "half": Param((33, 17), "adamw", "bf16"),
        "stack": Param((3, 6, 10), "muon"),
        "cut": Param((128, 1024), "muon"),
    },
)


@pytest.fixture
def hosts():
    with Hosts() as hosts:
        yield hosts


def launch(hosts, mesh, mapping, *options):
    """Each rank has a log of its own, as mpirun cannot pass on those of a lost host."""
    text = JOB.module().replace("[dp = 4]", f"[dp = 4] {{{mesh}}}")
    (hosts.folder / "module.mlir").write_text(text)
    return hosts.start(
        0,
        [
            *(MPIEXEC, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
            *("--host", "near:2,far:2", "--mca", "plm_rsh_agent", hosts.remote_shell),
            *("--map-by", mapping),
            *("sh", "-c", 'exec "$@" 2>log-$OMPI_COMM_WORLD_RANK', "sh"),
            *("dtopt-run", "module.mlir", *options),
        ],
    )


def logs(hosts):
    return [(hosts.folder / f"log-{rank}").read_text() for rank in range(4)]


def has_ranks(hosts, host):
    return "dtopt-rank" in hosts.run(host, "cat /proc/[0-9]*/comm 2>&1 || true")


def test_training_and_resuming(hosts):
    inputs, wholes, *_ = JOB.play(seed=0)
    for step, by_rank in enumerate(inputs):
        for rank, tensors in enumerate(by_rank):
            arrays = {key: np.array(value) for key, value in tensors.items()}
            save_file(arrays, hosts.folder / f"in-{step}-{rank}")

    files = "--inputs=in-{step}-{rank}", "--outputs=out-{rank}", "--save=run"
    for layout, options in [
        (IN_BLOCKS, ["--steps=3"]),
        (IN_TURN, ["--steps=4", "--resume=run", "--check"]),
    ]:
        assert launch(hosts, *layout, *files, *options).wait(PATIENCE) == 0, logs(hosts)
    for rank in range(4):
        outputs = load_file(hosts.folder / f"out-{rank}")
        for whole in wholes:
            assert_close(
                outputs[whole.name], whole.state.value, whole.param, whole.name
            )


def test_a_link_that_is_cut(hosts):
    endless = "--steps=1000000000", "--save=on", "--save-every=1"
    launch(hosts, *IN_BLOCKS, *endless, f"--time-limit={LIMIT}")
    wait_until((hosts.folder / "on").exists, "the run is under way")
    for host in range(2):
        # Each rank maps its own buckets, and its one neighbour's.
        assert hosts.run(host, "cat /proc/*/maps | grep -c dtopt-buckets") == "4\n"
    hosts.cut()
    start = time.monotonic()
    wait_until(
        lambda: not any(has_ranks(hosts, host) for host in range(2)),
        "the ranks have ended",
    )
    assert time.monotonic() - start < LIMIT + 20
    # The launcher may end a rank before it can repeat what its neighbour has said.
    for said, others in [(logs(hosts)[:2], "2-3"), (logs(hosts)[2:], "0-1")]:
        reason = f"[timed-out] it has not ended within {LIMIT} s; ranks {others} are"
        assert any(said) and all(reason in log for log in said if log), logs(hosts)
