"""Every communication op in every element type, on values that add up exactly."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gpucheck.case import Case, Expected
from numpy.typing import NDArray

from .tensors import DTYPES, ON_ALL_RANKS, empty_case, near, spacing, store, tensor_type

Values = NDArray[Any]
COLUMNS = 37


def draw(dtype: str, ranks: int, random: np.random.Generator) -> Values:
    shape = (ranks, 2 * ranks, COLUMNS)
    if dtype == "i1":
        return random.random(shape) < 0.5
    if dtype.startswith("i"):
        limits = np.iinfo(DTYPES[dtype])
        return np.asarray(random.integers(limits.min, limits.max, shape, DTYPES[dtype]))
    return random.choice([-2, -1, -0.5, 0.5, 1, 2], shape)


def collectives(xs: Values) -> Iterator[tuple[str, list[Values]]]:
    """An op on {x}, and what each rank gets from it."""
    ranks, root = len(xs), len(xs) - 1
    for name in ["sum", "prod", "min", "max"] + ["mean"] * (xs.dtype.kind == "f"):
        # Integers wrap around, and booleans add up to "or".
        total = getattr(xs, name)(0).astype(xs.dtype)
        yield f"all_reduce {name} {{x}}", [total] * ranks
        yield f"reduce {name} {{x}} to {root}", [*xs[:root], total]
        yield f"reduce_scatter {name} {{x}}", np.split(total, ranks)
    yield f"broadcast {{x}} from {root}", [xs[root]] * ranks
    yield "all_gather {x}", [np.concatenate(xs)] * ranks
    yield "all_to_all {x}", [np.concatenate(part) for part in np.split(xs, ranks, 1)]


def ring(dtype: str, given: str) -> str:
    return f"""%ring_{dtype} = dtopt.start {{
    %y = dtopt.recv from %previous in @all : {given}
    dtopt.send %{dtype} to %next in @all : {given}
    dtopt.yield %y : {given}
  }} : !dtopt.future<{given}>"""


def communication(ranks: int) -> tuple[str, Case]:
    random, case = np.random.default_rng(ranks), empty_case(ranks, 1)
    arguments: list[str] = []
    body: list[str] = []
    types: list[str] = []

    def add_result(op: str, dtype: str, by_rank: list[Values]) -> None:
        for [call], values in zip(case.calls, by_rank, strict=True):
            call.expected[f"result{len(types)}"] = (
                near(case, values, spacing(dtype), 0)
                if " mean " in op
                else Expected(store(case, values, dtype))
            )
        body.append(f"%result{len(types)} = dtopt.{op}")
        types.append(tensor_type(by_rank[0].shape, dtype))

    for index, dtype in enumerate(DTYPES):
        xs = draw(dtype, ranks, random)
        given = tensor_type(xs.shape[1:], dtype)
        arguments.append(f"%{dtype}: {given}")
        for [call], x in zip(case.calls, xs, strict=True):
            call.inputs[f"arg{index}"] = store(case, x, dtype)
        for op, by_rank in collectives(xs):
            text = f"{op.format(x=f'%{dtype}')} in @all : {given}"
            if op.startswith(("reduce_scatter", "all_gather")):
                text += f" -> {tensor_type(by_rank[0].shape, dtype)}"
            add_result(text, dtype, by_rank)
        body += ["dtopt.barrier in @all", ring(dtype, given)]
        wait = f"wait %ring_{dtype} : !dtopt.future<{given}>"
        add_result(wait, dtype, list(np.roll(xs, 1, axis=0)))

    results = ", ".join(f"%result{index}" for index in range(len(types)))
    ops = "\n  ".join(body)
    module = f"""dtopt.mesh [dp = {ranks}]
dtopt.group @all axes [dp]
func.func @exchange({", ".join(arguments)}) -> ({", ".join(types)})
    attributes {{{ON_ALL_RANKS}}} {{
  %one = arith.constant 1 : index
  %last = arith.constant {ranks - 1} : index
  %size = arith.constant {ranks} : index
  %me = dtopt.rank in @all
  %ahead = arith.addi %me, %one : index
  %next = arith.remui %ahead, %size : index
  %behind = arith.addi %me, %last : index
  %previous = arith.remui %behind, %size : index
  {ops}
  return {results} : {", ".join(types)}
}}
"""
    return module, case
