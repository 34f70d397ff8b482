"""A job of two ranks on each of two hosts trains, resumes, and then loses its link."""
# REQUIRES: torch
# RUN: %pytest %s

import sys
from pathlib import Path

from hosts import Hosts, wait_until

JOB = Path(__file__).parent / "Inputs/torch-job.py"


def test_training_and_a_link_that_is_cut():
    with Hosts() as hosts:
        launchers = [
            hosts.start(
                host,
                [
                    *("env", "GLOO_SOCKET_IFNAME=eth0", "OMP_NUM_THREADS=1"),
                    *(sys.executable, "-m", "torch.distributed.run"),
                    *("--nnodes=2", "--nproc-per-node=2", f"--node-rank={host}"),
                    *(f"--master-addr={master}", JOB),
                ],
            )
            # Scripts often give the first machine no other name for itself.
            for host, master in enumerate(["localhost", "near"])
        ]

        def have_all(done):
            has_ended = any(launcher.poll() is not None for launcher in launchers)
            have_done = len(list(hosts.folder.glob(f"{done}-*"))) == 4
            assert have_done or not has_ended, "a rank has ended early"
            return have_done

        wait_until(lambda: have_all("trained"), "the ranks have trained")
        hosts.cut()
        (hosts.folder / "cut").touch()
        wait_until(lambda: have_all("failed"), "the ranks have failed")
        assert [launcher.wait(30) for launcher in launchers] == [1, 1]
