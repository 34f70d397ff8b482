"""NumPy's arrays as a case's tensors."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from gpucheck.case import Call, Case, Expected
from numpy.typing import ArrayLike

DTYPES: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}
ON_ALL_RANKS = "dtopt.ranks = #dtopt.ranks<>"


def tensor_type(shape: Sequence[int], dtype: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), dtype])}>"


def empty_case(ranks: int, steps: int) -> Case:
    return Case([[Call() for _ in range(steps)] for _ in range(ranks)])


def store(case: Case, values: ArrayLike, dtype: str) -> str:
    return case.add(np.asarray(values).astype(DTYPES[dtype]).tobytes())


def near(case: Case, values: ArrayLike, relative: float, absolute: float) -> Expected:
    return Expected(store(case, values, "f64"), (relative, absolute))


def spacing(dtype: str) -> float:
    """Of the floats just above 1."""
    return 2.0 ** -{"f16": 10, "bf16": 7, "f32": 23, "f64": 52}[dtype]
