"""Times the step of 2,000 small tensors in groups on two ranks, and its making."""

import os
import tempfile

from workloads import torchrun


def time_steps() -> None:
    for groups, goal in (1, 6), (200, 4):
        for what in "step", "step-after-backward":
            peer, own = map(float, torchrun("torch_groups.py", what, groups).split())
            print(
                f"{what} with {groups} groups: {own:.4f} s, {peer / own:.1f} times as "
                f"fast as the {peer:.4f} s of all-reduce and fused AdamW; goal: {goal}",
                flush=True,
            )


def time_making() -> None:
    for groups in 1, 750, 1500, 3000, 6000:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DTOPT_CACHE_DIR"] = cache
            seconds = float(torchrun("torch_groups.py", "make", groups))
        goal = "; goal: 3 s" if groups == 3000 else ""
        print(f"making {groups} groups: {seconds:.2f} s{goal}", flush=True)


if __name__ == "__main__":
    time_steps()
    time_making()
