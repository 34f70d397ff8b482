# REQUIRES: torch
# RUN: %pytest %s
"""The checksums by which replicas compare their tensors."""

import pytest
import torch

from dtopt import _runtime
from dtopt.torch.checksums import checksums, on_device


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64], ids=["bf16", "f32", "f64"]
)
@pytest.mark.parametrize(
    "checksum",
    [lambda x: checksums([x])[0], lambda x: int(on_device(x))],
    ids=["cpu", "as-on-a-gpu"],
)
def test_values_and_their_order_count_but_strides_do_not(checksum, dtype):
    ones, ramp = torch.ones(4096, dtype=dtype), torch.arange(99.0, dtype=dtype)
    variants = [ones, -ones, 2 * ones, 0 * ones, ramp, ramp.flip(0), ramp.roll(4)]
    variants.append(torch.cat([ramp[:-1], ones[:1]]))
    assert len(set(map(checksum, variants))) == len(variants)
    square = ramp.view(9, 11).T
    assert checksum(square) == checksum(square.contiguous())


@pytest.mark.parametrize("size", [1000, 65536, 65536 + 2048 + 13])
def test_runs_of_bytes(size):
    """A long one is read in several streams, and then its end."""
    source = torch.randint(1, 256, (size,), dtype=torch.uint8)
    (whole,) = checksums([source])
    for offset in 0, 1:
        room = torch.zeros(size + 2, dtype=torch.uint8)
        copy = room[offset : offset + size]
        places = [copy.data_ptr()], [source.data_ptr()]
        assert _runtime.copy_with_checksums(*places, [size]) == [whole]
        assert copy.equal(source) and room.count_nonzero() == size
    for place in *range(0, size, 509), size - 1:
        source[place] ^= 1
        assert checksums([source]) != [whole], (size, place)
        source[place] ^= 1
    assert checksums([source.roll(size // 4)]) != [whole]
