"""Makes dumps in the form that NCCL's Flight Recorder writes, without a GPU."""

from collections import Counter

DONE, OPEN = "completed", "started"


class Recording:
    def __init__(self, world, **groups):
        self.groups = {"0": list(range(world)), **groups}
        self.entries = [[] for _ in range(world)]
        self.counts = Counter()

    def add(self, rank, name, group, state, sizes=(), dtype="Float", line=0):
        frames = [
            {
                "name": "all_reduce",
                "filename": "/env/site-packages/torch/distributed/distributed_c10d.py",
                "line": 9,
            },
            {"name": "<module>", "filename": "train.py", "line": line},
        ]
        tensors = {
            "sizes": [list(sizes)] * bool(sizes),
            "dtypes": [dtype] * bool(sizes),
        }
        self.entries[rank].append(
            {
                "record_id": len(self.entries[rank]),
                "process_group": (group, "undefined" if group != "0" else "default_pg"),
                "collective_seq_id": self.counts[rank, group, "collective"],
                "p2p_seq_id": self.counts[rank, group, "p2p"],
                "profiling_name": f"nccl:{name}",
                "state": state,
                "retired": state == DONE,
                "frames": frames if line else [],
                **{
                    f"{side}_{key}": value
                    for side in ("input", "output")
                    for key, value in tensors.items()
                },
            }
        )

    def call(
        self, ranks=None, name="all_reduce", group="0", state=DONE, sizes=(8,), **rest
    ):
        for rank in self.groups[group] if ranks is None else ranks:
            self.counts[rank, group, "collective"] += 1
            self.add(rank, name, group, state, sizes, **rest)
        return self

    def transfer(self, rank, *names, group="0", state=DONE, sizes=(8,)):
        """Several names make a batch."""
        self.counts[rank, group, "p2p"] += 1
        for name in names:
            self.add(
                rank, name, group, state if len(names) == 1 else "scheduled", sizes
            )
        if len(names) > 1:
            self.add(rank, "coalesced", group, state)
        return self

    def dump(self, rank, keep=0):
        """`keep` is the size of a ring buffer that has wrapped."""
        config = {
            name: {"name": name, "ranks": str(ranks)}
            for name, ranks in self.groups.items()
            if rank in ranks
        }
        entries = self.entries[rank][-keep:]
        return {"version": "2.10", "pg_config": config, "entries": entries}
