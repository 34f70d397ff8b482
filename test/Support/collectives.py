"""An entry with every communication op in the group @g, and what NumPy expects."""

import numpy as np
from running import ALL_DTYPES, FLOAT8, as_stored, tensor_type

COLUMNS = 37


def reduce(name, stacked):
    wide = stacked if stacked.dtype.kind in "biu" else stacked.astype(np.float64)
    # Integers wrap around, and booleans add up to "or".
    return getattr(wide, name)(0).astype(stacked.dtype)


def _all_cases(dtype, size, rows):
    """An op, its result's rows, and what position `at` gets from the inputs `xs`."""
    x, root = f"%{dtype}", min(1, size - 1)
    for name in ["sum", "prod", "min", "max"] + ["mean"] * ("f" in dtype):
        yield f"all_reduce {name} {x}", rows, lambda xs, at, n=name: reduce(n, xs)
        yield (
            f"reduce {name} {x} to {root}",
            rows,
            lambda xs, at, n=name: reduce(n, xs) if at == root else xs[at],
        )
        yield (
            f"reduce_scatter {name} {x}",
            rows // size,
            lambda xs, at, n=name: np.split(reduce(n, xs), size)[at],
        )
    yield f"broadcast {x} from %root", rows, lambda xs, at: xs[root]
    yield f"all_gather {x}", rows * size, lambda xs, at: np.concatenate(xs)
    yield (
        f"all_to_all {x}",
        rows,
        lambda xs, at: np.concatenate(np.split(xs, size, 1)[at]),
    )


def _cases(dtype, size, rows, every):
    first = list(ALL_DTYPES).index(dtype) % every
    return list(_all_cases(dtype, size, rows))[first::every]


def entry(dtypes, members, rows, every=1):
    """It has an argument of each type. With every=3, each reduction comes once."""
    size, arguments, body, types = len(members), [], [], []
    for dtype in dtypes:
        given = tensor_type((rows, COLUMNS), dtype)
        arguments.append(f"%{dtype}: {given}")
        for op, result_rows, _ in _cases(dtype, size, rows, every):
            result = tensor_type((result_rows, COLUMNS), dtype)
            arrow = f" -> {result}" if "gather" in op or "scatter" in op else ""
            body.append(f"%r{len(types)} = dtopt.{op} in @g : {given}{arrow}")
            types.append(result)
        body.append(f"""dtopt.barrier in @g
          %ring_{dtype} = dtopt.start {{
            %y = dtopt.recv from %prev in @g : {given}
            dtopt.send %{dtype} to %next in @g : {given}
            dtopt.yield %y : {given}
          }} : !dtopt.future<{given}>
          %r{len(types)} = dtopt.wait %ring_{dtype} : !dtopt.future<{given}>""")
        types.append(given)
    names = ", ".join(f"%r{index}" for index in range(len(types)))
    ops = "\n".join(body)
    return f"""
        func.func @of{size}({", ".join(arguments)}) -> ({", ".join(types)})
            attributes {{dtopt.ranks = #dtopt.ranks<dp = {members}>}} {{
          %one = arith.constant 1 : index
          %root = arith.constant {min(1, size - 1)} : index
          %size = arith.constant {size} : index
          %me = dtopt.rank in @g
          %ahead = arith.addi %me, %one : index
          %next = arith.remui %ahead, %size : index
          %back = arith.constant {size - 1} : index
          %behind = arith.addi %me, %back : index
          %prev = arith.remui %behind, %size : index
          {ops}
          return {names} : {", ".join(types)}
        }}"""


def draw(dtype, ranks, rows, random):
    """Each rank's argument. Sums and products are exact in any order."""
    shape = (ranks, rows, COLUMNS)
    if dtype == "i1":
        return random.random(shape) < 0.5
    if "i" in dtype:
        limits = np.iinfo(ALL_DTYPES[dtype])
        return random.integers(limits.min, limits.max, shape, ALL_DTYPES[dtype])
    if dtype in FLOAT8:
        low = 1 if dtype == "f8E8M0FNU" else -4
        values = random.integers(low * 4, 16, shape) / 4
        values = values.astype(FLOAT8[dtype])
        values[0].view(np.uint8).flat = range(256)
        return values
    values = random.choice([-2, -1, -0.5, 0, 0.5, 1, 2], shape)
    values[0] = random.integers(-12, 13, shape[1:]) / 4
    values[0, 0, 0] = np.nan
    return values.astype(ALL_DTYPES[dtype])


def check(output, arguments, at, every=1):
    """`arguments` has those of all members by type, and `output` is position `at`'s."""
    results = (output[f"result{index}"] for index in range(len(output)))
    for dtype, xs in arguments.items():
        ring = ("ring", None, lambda xs, at: xs[at - 1])
        for op, _, expect in [*_cases(dtype, *xs.shape[:2], every), ring]:
            actual, wide = next(results), np.float64 if "f" in dtype else xs.dtype
            assert actual.dtype == as_stored(xs).dtype, op
            if "reduce" not in op:
                assert actual.tobytes() == expect(xs, at).tobytes(), f"{op} at {at}"
            np.testing.assert_array_equal(
                actual.view(xs.dtype).astype(wide),
                expect(xs, at).astype(wide),
                f"{op} of {dtype} at position {at}",
            )
