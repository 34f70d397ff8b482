"""8-bit floats, unsigned and 16-bit integers: how they are sent, cast and kept."""
# RUN: %if thorough %{ env THOROUGH=1 %} %pytest %s

import os
from pathlib import Path

import numpy as np
import pytest
from collectives import check, draw, entry
from running import (
    ALL_DTYPES,
    FLOAT8,
    FURTHER_DTYPES,
    TARGET,
    as_stored,
    dtopt_run,
    read_tensors,
    run,
    tensor_type,
)

ALL = "attributes {dtopt.ranks = #dtopt.ranks<>}"
WIDE = ["f16", "bf16", "f32", "f64"]
foreign_code = pytest.mark.skipif(
    TARGET.startswith("xpu"), reason="it runs on the host"
)
THOROUGH = "THOROUGH" in os.environ
SOME = ["f8E4M3FN", "f8E8M0FNU", "ui8", "ui16", "ui64"]


@pytest.fixture(autouse=True)
def ignore_overflows():
    with np.errstate(all="ignore"):
        yield


def run_alone(arguments, body, results, head=""):
    """`arguments` maps names to types and values, and `results` names to types."""
    listed = ", ".join(f"%{name}: {kind}" for name, (kind, _) in arguments.items())
    types = ", ".join(results.values())
    module = f"""dtopt.mesh [dp = 1] {head} func.func @f({listed}) -> ({types}) {ALL} {{
      {body}
      return {", ".join(f"%{name}" for name in results)} : {types}
    }}"""
    inputs = {f"arg{at}": value for at, (_, value) in enumerate(arguments.values())}
    [output] = run(module, [[inputs]])
    return {name: output[f"result{at}"] for at, name in enumerate(results)}


def codes_of(name):
    return np.arange(256, dtype=np.uint8).view(FLOAT8[name])


def edges_of(name, wide):
    """Each number of the type, each tie, and the values of `wide` next to those."""
    numbers = codes_of(name).astype(float)
    numbers = np.unique([0, *abs(numbers[np.isfinite(numbers)])])
    beyond = 2 * numbers[-1] - (0 if name == "f8E8M0FNU" else numbers[-2])
    numbers = np.append(numbers, beyond)
    ties = (numbers[1:] + numbers[:-1]) / 2
    values = np.array([*numbers, *ties, 1e30, np.inf]).astype(ALL_DTYPES[wide])
    bits = values.view(f"u{values.itemsize}")
    values = np.concatenate([bits - 1, bits, bits + 1]).view(values.dtype)
    return np.concatenate([values, -values[::5], -values[-8:]])


def rounded(values, name):
    exact = values.astype(float)
    # ml_dtypes goes by way of f32. Rounding to odd first makes that harmless.
    single = exact.astype(np.float32)
    bits = single.view(np.uint32) - (abs(single) > abs(exact))
    odd = np.where(np.isfinite(exact), bits | (single != exact), bits).view(np.float32)
    if name == "f8E8M0FNU":
        # It also rounds all of this type's lowest interval up.
        odd[(exact > 0) & (exact < 1.5 * 2.0**-127)] = 2.0**-127
    return odd.astype(FLOAT8[name])


def assert_same(actual, expected, what=""):
    """Zeros have signs, and all NaNs are alike."""
    assert actual.dtype == as_stored(expected).dtype, what
    actual, expected = (
        x.view(expected.dtype).astype(float) for x in (actual, expected)
    )
    np.testing.assert_array_equal(actual, expected, what)
    np.testing.assert_array_equal(1 / actual, 1 / expected, what)


@pytest.mark.parametrize(
    "names", [[name] for name in FURTHER_DTYPES] if THOROUGH else [SOME], ids="-".join
)
def test_communication(names):
    every = 1 if THOROUGH else 3
    random, ranks = np.random.default_rng(0), [0, 1, 2]
    xs = {name: draw(name, 3, 9, random) for name in names}
    module = "dtopt.mesh [dp = 3] dtopt.group @g axes [dp]"
    module += entry(xs, ranks, 9, every)
    inputs = [{f"arg{k}": x[r] for k, x in enumerate(xs.values())} for r in ranks]
    for rank, output in enumerate(run(module, [inputs])):
        check(output, xs, rank, every)


@foreign_code
def test_casts():
    arguments, body, results, expected = {}, [], {}, {}

    def cast(op, name, values, source, target, wanted):
        given, result = (tensor_type(values.shape, t) for t in (source, target))
        arguments[f"x{name}"] = given, values
        body.append(f"%{name} = arith.{op} %x{name} : {given} to {result}")
        results[name], expected[name] = result, wanted

    for name in FLOAT8:
        for wide in WIDE:
            codes, edges = codes_of(name), edges_of(name, wide)
            widened = codes.astype(np.float32).astype(ALL_DTYPES[wide])
            cast("extf", f"{name}_{wide}", codes, name, wide, widened)
            cast("truncf", f"{wide}_{name}", edges, wide, name, rounded(edges, name))
    for name, actual in run_alone(arguments, "\n".join(body), results).items():
        assert_same(actual, expected[name], name)


@foreign_code
def test_other_foreign_ops():
    e4m3, e8m0 = FLOAT8["f8E4M3FN"], FLOAT8["f8E8M0FNU"]
    x = np.float32([[1.25, -3], [448, 0.001953125]]).astype(e4m3)
    arguments = {
        "x": ("!t", x),
        "s": ("f8E4M3FN", np.float64(0.3)),
        "u": ("ui16", np.int64(65535)),
        "us": ("tensor<2xui8>", np.uint8([255, 7])),
    }
    body = """
      %table = arith.constant dense<[[0.5, 2.0], [32.0, -1.0]]> : !t
      %sum = arith.addf %x, %table : !t
      %less = arith.cmpf olt, %x, %table : !t
      %chosen = arith.select %less, %x, %table : tensor<2x2xi1>, !t
      %bits = tensor.bitcast %x : !t to tensor<2x2xui8>
      %zeros = arith.constant dense<0.0> : !wide
      %product = linalg.matmul ins(%x, %table : !t, !t) outs(%zeros : !wide) -> !wide
      %copied = linalg.copy ins(%product : !wide) outs(%x : !t) -> !t
      %filled = linalg.fill ins(%s : f8E4M3FN) outs(%x : !t) -> !t
      %root = math.sqrt %s : f8E4M3FN
      %double = arith.extf %s : f8E4M3FN to f64
      %constants = arith.constant dense<[-1.0, 0.0, 3.0, 4.0]> : tensor<4xf32>
      %powers = arith.truncf %constants : tensor<4xf32> to tensor<4xf8E8M0FNU>
      %eight = arith.constant 8.0 : f8E8M0FNU
      %scaled = arith.scaling_extf %s, %eight : f8E4M3FN, f8E8M0FNU to f32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %written = scf.for %i = %c0 to %c2 step %c1 iter_args(%y = %x) -> !t {
        %row = vector.transfer_read %y[%i, %c0], %s : !t, vector<2xf8E4M3FN>
        %negated = arith.negf %row : vector<2xf8E4M3FN>
        %z = vector.transfer_write %negated, %y[%i, %c0] : vector<2xf8E4M3FN>, !t
        scf.yield %z : !t
      }
      %signless = builtin.unrealized_conversion_cast %u : ui16 to i16
      %number = arith.uitofp %signless : i16 to f32
      %more = arith.constant dense<[200, 3]> : tensor<2xui8>
      %a = tensor.bitcast %us : tensor<2xui8> to tensor<2xi8>
      %b = tensor.bitcast %more : tensor<2xui8> to tensor<2xi8>
      %c = arith.minui %a, %b : tensor<2xi8>
      %least = tensor.bitcast %c : tensor<2xi8> to tensor<2xui8>"""
    wide, table = x.astype(np.float32), np.float32([[0.5, 2], [32, -1]])
    expected = {
        "sum": ("!t", (wide + table).astype(e4m3)),
        "chosen": ("!t", np.minimum(wide, table).astype(e4m3)),
        "bits": ("tensor<2x2xui8>", x.view(np.uint8)),
        "product": ("!wide", wide @ table),
        "copied": ("!t", (wide @ table).astype(e4m3)),
        "filled": ("!t", np.full((2, 2), 0.3125, e4m3)),
        "root": ("f8E4M3FN", e4m3(0.5625)),
        "double": ("f64", np.float64(0.3125)),
        "powers": ("tensor<4xf8E8M0FNU>", np.array([np.nan, np.nan, 4, 4], e8m0)),
        "scaled": ("f32", np.float32(2.5)),
        "written": ("!t", (-wide).astype(e4m3)),
        "number": ("f32", np.float32(65535)),
        "u": ("ui16", np.uint16(65535)),
        "least": ("tensor<2xui8>", np.uint8([200, 3])),
    }
    results = {name: kind for name, (kind, _) in expected.items()}
    aliases = "!t = tensor<2x2xf8E4M3FN> !wide = tensor<2x2xf32>"
    for name, actual in run_alone(arguments, body, results, aliases).items():
        assert_same(actual, np.array(expected[name][1]), name)


def test_dynamic_shapes_and_repaired_types():
    """Rank 1 expects other types than rank 0 sends."""

    def function(rank, messages):
        return f"""func.func @on{rank}(%f: !f, %u: !u, %n: index) -> (!f, !u, !f, !i)
            attributes {{dtopt.ranks = #dtopt.ranks<dp = {rank}>}} {{
          %fs = tensor.extract_slice %f[0] [%n] [1] : !f to !fs
          %us = tensor.extract_slice %u[0] [%n] [1] : !u to !us
          %mean = dtopt.all_reduce mean %fs in @g : !fs
          %max = dtopt.all_reduce max %us in @g : !us
          %shared = dtopt.broadcast %max from 0 in @g : !us
          %both = dtopt.all_gather %shared in @g : !us -> !us
          %twice = arith.addi %n, %n : index
          %f2 = tensor.insert_slice %mean into %f[0] [%n] [1] : !fs into !f
          %u2 = tensor.insert_slice %both into %u[0] [%twice] [1] : !us into !u
          {messages}
          return %f2, %u2, %got, %wide : !f, !u, !f, !i
        }}"""

    sends = """%other = arith.constant dense<[1.125, 448.0, 3.0, 4.0, 5.0, 6.0]> : tensor<6xf8E4M3FN>
        dtopt.send %other to 1 in @g : tensor<6xf8E4M3FN>
        dtopt.send %u to 1 in @g : !u
        %got = tensor.cast %f : !f to !f
        %wide = arith.constant dense<0> : !i"""
    receives = """%got = dtopt.recv from 0 in @g : !f
        %wide = dtopt.recv from 0 in @g : !i"""
    module = f"""dtopt.mesh [dp = 2] dtopt.group @g axes [dp]
        !f = tensor<6xf8E5M2> !fs = tensor<?xf8E5M2> !i = tensor<6xi32>
        !u = tensor<6xui16> !us = tensor<?xui16>
        {function(0, sends)} {function(1, receives)}"""
    fs = np.float32([[57344, 1, -2, 0, 0, 0], [57344, 2, 3, 0, 0, 0]])
    us = np.uint16([[65535, 1, 32768, 0, 0, 0], [1, 40000, 32767, 0, 0, 0]])
    inputs = [{"arg0": f, "arg1": u, "arg2": 3} for f, u in zip(fs, us, strict=True)]
    outputs = run(module, [inputs], pipeline="reconcile-wire-types=true")
    for output in outputs:
        assert output["result0"].tolist() == [57344, 1.5, 0.5, 0, 0, 0]
        assert output["result1"].tolist() == [65535, 40000, 32768] * 2
    assert outputs[1]["result2"].tolist() == [1, 448, 3, 4, 5, 6]
    assert outputs[1]["result3"].tolist() == us[0].tolist()


def test_frozen_parameters():
    random = np.random.default_rng(0)
    names = [*FURTHER_DTYPES, "i1", "i8", "i32", "i64"]
    values = {name: draw(name, 1, 7, random)[0] for name in names}
    types = [tensor_type(value.shape, name) for name, value in values.items()]
    pairs = list(zip(names, types, strict=True))
    module = f"""dtopt.mesh [dp = 2] dtopt.sgd @sgd
        dtopt.param @w : tensor<2xf32> {{optimizer = @sgd}}
        {" ".join(f"dtopt.param @{name} : {kind}" for name, kind in pairs)}
        func.func @f() -> ({", ".join(types)}) {ALL} {{
          {" ".join(f"%{name} = dtopt.read @{name} : {kind}" for name, kind in pairs)}
          %lr = arith.constant 1.0 : f32
          dtopt.sync_grads
          dtopt.step @sgd lr %lr : f32
          return {", ".join(f"%{name}" for name in names)} : {", ".join(types)}
        }}"""
    inputs = values | {"w": np.zeros(2), "w.grad": np.ones(2)}
    saved, path = Path("saved"), Path("module.mlir")
    [first, _] = run(module, [[inputs] * 2], f"--save={saved}")
    options = ["--steps=2", f"--resume={saved}", f"--pipeline=target={TARGET}"]
    path.write_text(module)
    result = dtopt_run(path, *options, "--outputs=out")
    assert result.returncode == 0, result.stderr
    resumed, stored = read_tensors("out"), read_tensors(saved)
    assert first["w"].tolist() == [-1, -1]
    for index, (name, value) in enumerate(values.items()):
        key = f"result{index}"
        for actual in first[name], first[key], stored[name], resumed[key]:
            assert actual.dtype == as_stored(value).dtype
            assert actual.tobytes() == value.tobytes(), name
    if TARGET == "cpu":
        path.write_text(module.replace("xf8E3M4>", "xui8>"))
        assert (
            "is U8 (f8E3M4) [7, 37] in the file and U8 [7, 37] in the job"
            in dtopt_run(path, *options).stderr
        )


@pytest.mark.skipif(TARGET != "cpu", reason="dtopt-run converts on the host")
def test_inputs_are_converted():
    arguments, results, expected = {}, {}, {}
    for name in FLOAT8:
        edges = edges_of(name, "f64")
        wanted = rounded(edges, name)
        fits = np.isfinite(wanted) | ~np.isfinite(edges)
        arguments[name] = tensor_type([fits.sum()], name), edges[fits]
        results[name], expected[name] = arguments[name][0], wanted[fits]
        if as_stored(wanted).dtype == wanted.dtype:
            arguments[f"from_{name}"] = "tensor<256xf64>", codes_of(name)
            results[f"from_{name}"] = "tensor<256xf64>"
            expected[f"from_{name}"] = codes_of(name).astype(float)
    for name, actual in run_alone(arguments, "", results).items():
        assert_same(actual, expected[name], name)
