"""One rank of test_torchrun.py."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from forks import refused
from hosts import wait_until
from torch.nn.parallel import DistributedDataParallel
from torch_twins import Model, Twins, mixed

import dtopt

LIMIT = 2
os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank = dist.get_rank()


class Run(Twins):
    def restart(self, is_wrapped):
        """With a model that knows nothing of the training so far."""
        self.optimizer.close()
        self.bare = Model().double()
        self.model = DistributedDataParallel(self.bare) if is_wrapped else self.bare
        self.optimizer = dtopt.torch.Optimizer(mixed(self.bare))
        self.optimizer.load("run.safetensors")

    def compare(self):
        ours, theirs = list(self.model.parameters()), list(self.twin.parameters())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)


run = Run()
assert "ranks_per_node = 2" in run.optimizer._own.lifecycle.step.engine.module.text
# Its own buckets, and its one neighbour's.
assert Path("/proc/self/maps").read_text().count("dtopt-buckets") == 2
for is_wrapped in (True, False):
    run.train(2)
    run.optimizer.save("run.safetensors")
    run.restart(is_wrapped)
run.train(2)

if rank in (0, 3):
    state = run.optimizer.state_dict()["state"].values()
    stock = [own for each in run.stock for own in each.state_dict()["state"].values()]
    for ours, theirs in zip(state, stock, strict=True):
        for key in theirs.keys() - {"step"}:
            torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-9)

saving = dtopt.torch.Optimizer(mixed(Model()))
run.backward()
dist.barrier()
dist.group.WORLD.set_timeout(timedelta(seconds=LIMIT))
Path(f"trained-{rank}").touch()
wait_until(Path("cut").exists, "the link is cut")

# The store is on the first host.
for call, on_first, on_second in [
    (run.optimizer.step, "ranks 2-3 are missing", "this rank is cut off"),
    (
        lambda: saving.save("never"),
        "rank 2, rank 3 did not arrive",
        "store has not answered",
    ),
    (run.optimizer.state_dict, "cannot get rank 2's shard", "rank 0's shard"),
    (lambda: dtopt.torch.Optimizer(Model().parameters()), "missing", "store has not"),
]:
    start = time.monotonic()
    with refused(on_first if rank < 2 else on_second, dtopt.Error):
        call()
    assert time.monotonic() - start < LIMIT + 20
Path(f"failed-{rank}").touch()
wait_until(lambda: len(list(Path().glob("failed-*"))) == 4, "all ranks have failed")
# Neither threads that wait for the store nor an unreachable heir may keep the process.
sys.exit(1)
