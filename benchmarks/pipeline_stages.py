"""Lets PyTorch make a pipeline schedule with no model and no process group."""

from unittest.mock import Mock


def first_ranks_stages(ranks: int, each: int) -> list[Mock]:
    """From these, a schedule works out the order of every rank."""
    return [
        Mock(
            stage_index=at * ranks,
            num_stages=ranks * each,
            group_size=ranks,
            group_rank=0,
            submod=None,
        )
        for at in range(each)
    ]
