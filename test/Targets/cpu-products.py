"""The CPU's products, with each instruction set, on integers whose sums are exact."""
# REQUIRES: avx2
# RUN: env OPENBLAS_NUM_THREADS=3 %python %s %build/lib
# RUN: env OPENBLAS_CORETYPE=Prescott DTOPT_MAX_CPU_ISA=avx512_bf16 %python %s %build/lib
# RUN: env DTOPT_MAX_CPU_ISA=avx512_bf16 %python %s %build/test/stand-ins/processor
# RUN: env OPENBLAS_NUM_THREADS=3 %python %s %build/test/stand-ins/processor
# RUN: env DTOPT_MAX_CPU_ISA=sse not %python %s %build/lib 2>&1 | FileCheck %s
# CHECK: DTOPT_MAX_CPU_ISA is 'sse'; give none, avx2, avx512, avx512_bf16 or amx

import ctypes
import itertools
import os
import sys
from ctypes import c_double, c_int, c_int64, c_void_p

import numpy as np
from ml_dtypes import bfloat16

BF16, F32 = 1, 2


class Product(ctypes.Structure):
    _fields_ = [
        (name, kind)
        for names, kind in [
            ("batch rows columns inner", c_int64),
            ("left right addend result", c_void_p),
            ("transposes_left transposes_right is_symmetric", c_int),
            ("alpha beta", c_double),
            ("type precision has_symmetric_result", c_int),
            ("strip_rows", c_int64),
            ("is_portable", c_int),
        ]
        for name in names.split()
    ]


library = ctypes.CDLL(f"{sys.argv[1]}/libdtopt_cpu.so.1")
library.dtopt_cpu_device.restype = ctypes.POINTER(c_void_p)
device_multiply = ctypes.CFUNCTYPE(ctypes.c_char_p, c_void_p, c_void_p)(
    library.dtopt_cpu_device()[11]
)
random = np.random.default_rng(0)


def misaligned(values):
    """With a NaN on either side, which shows a stray read or write."""
    return np.pad(np.float32(values).ravel(), 1, constant_values=np.nan)


def multiply(left, right, addend=None, turns=(0, 0), **fields):
    (batch, rows, inner), columns = left.shape, right.shape[2]
    pairs = zip((left, right), turns, strict=True)
    stored = [misaligned(one.swapaxes(1, 2) if turn else one) for one, turn in pairs]
    stored.append(None if addend is None else misaligned(addend))
    stored.append(result := misaligned(np.full(batch * rows * columns, np.nan)))
    addresses = [None if one is None else one[1:].ctypes.data for one in stored]
    product = Product(batch, rows, columns, inner, *addresses, *turns)
    product.alpha, product.beta, product.type = 0.5, 0 if addend is None else -3, F32
    for name, value in fields.items():
        setattr(product, name, value)
    if error := device_multiply(None, ctypes.byref(product)):
        sys.exit(error.decode())
    assert np.isnan(result[[0, -1]]).all()
    return result[1:-1].reshape(batch, rows, columns)


def draw(*shape):
    """A square's diagonal has more bits than bf16."""
    values = np.float32(random.integers(-3, 4, shape))
    if shape[1] == shape[2]:
        values += 301 * np.eye(shape[1], dtype=np.float32)
    return values


def mirrored(matrices):
    return np.tril(matrices) + np.tril(matrices, -1).swapaxes(1, 2)


def check(left, right, addend, turns, **symmetry):
    exact = 0.5 * left @ right - (0 if addend is None else 3 * addend)
    exact = mirrored(exact) if symmetry else exact
    case = f"{left.shape} {right.shape} {turns} {symmetry}"
    for is_portable in (0, 1):
        fields = {"turns": turns, "is_portable": is_portable, **symmetry}
        wide = multiply(left, right, addend, precision=F32, **fields)
        assert (wide == exact).all(), case
        narrow = multiply(left, right, addend, precision=BF16, **fields)
        is_right = narrow == np.float32(exact.astype(bfloat16))
        if symmetry:
            # What bf16 drops of one diagonal is never multiplied by the other's.
            on = np.arange(exact.shape[1])
            is_right[:, on, on] = abs(narrow - exact)[:, on, on] <= 0.5
        assert is_right.all(), case


# Edges in all dimensions, several bands, blocks and parts of the sums, and threads.
for turns in itertools.product((0, 1), repeat=2):
    for rows, inner, columns in [
        (1, 1, 2),
        (33, 33, 230),
        (1030, 40, 40),
        (5, 790, 64),
    ]:
        addend = draw(2, rows, columns) if turns[0] == turns[1] else None
        check(draw(2, rows, inner), draw(2, inner, columns), addend, turns)
for side, inner in [(3, 3), (64, 64), (70, 800), (1060, 20), (420, 420)]:
    x, addend = draw(1, side, inner), mirrored(draw(1, side, side))
    check(x, x.swapaxes(1, 2), None, (0, 1), is_symmetric=1)
    check(x, x.swapaxes(1, 2), addend, (1, 0), is_symmetric=1)
    if side == inner:
        check(x, addend, addend, (0, 0), has_symmetric_result=1)
check(draw(1, 800, 800), draw(1, 800, 9), None, (0, 0))
check(draw(1, 9, 800), draw(1, 800, 800), None, (0, 0))

ones = np.ones((1, 40, 50), np.float32)
for special in (np.nan, np.inf):
    left = ones.copy()
    left[0, 35, 7] = special
    found = multiply(left, ones.swapaxes(1, 2), precision=BF16)[0]
    np.testing.assert_array_equal(found[35], special)
    np.testing.assert_array_equal(np.delete(found, 35, 0), 25)

# These show which loop has run: only one for bf16 rounds its operands.
if "stand-ins" in sys.argv[1]:
    pair = np.float32([[[1025, -1024]]]), np.float32([[[2], [2]]])
    assert multiply(*pair, precision=BF16) == 0
    assert multiply(*pair, precision=BF16, is_portable=1) == 1
if os.getenv("OPENBLAS_CORETYPE") == "Prescott":
    pair = random.normal(size=(2, 1, 50, 50))
    own = multiply(*pair, precision=F32, is_portable=1)
    assert (multiply(*pair, precision=F32) == own).all()
