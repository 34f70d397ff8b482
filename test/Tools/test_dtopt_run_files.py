"""Input files that are wrong are refused by name, before any step runs."""
# RUN: %pytest %s

import json
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from environment import BUILD
from running import dtopt_run
from safetensors.numpy import load, save

MODULE = """dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<2x3xf32> {optimizer = @sgd}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}"""
REDUCED = MODULE.replace(
    "@sgd}",
    """@sgd, color = @c}
dtopt.group @dp axes [dp]
dtopt.color @c {sync = @dp, reduced = true}""",
)
W = np.arange(6, dtype=np.float32).reshape(2, 3)
GOOD = {"w": W, "w.grad": W, "arg0": np.full(1, 0.5)}


def raw(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def run_on(first, second=None, module=MODULE, outputs="out"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.mlir").write_text(module)
        for rank, content in enumerate([first, second or first]):
            data = save(content) if isinstance(content, dict) else content
            Path(folder, f"in{rank}").write_bytes(data)
        result = dtopt_run(
            "m.mlir", "--inputs=in{rank}", f"--outputs={outputs}", cwd=folder
        )
        out = Path(folder, outputs)
        return result, load(out.read_bytes()) if out.exists() else None


def refused(message, *files, **options):
    result, written = run_on(*files, **options)
    assert result.returncode == 1, result.stderr
    assert result.stderr.count(message) == 1, result.stderr
    assert written is None


def test_types_are_converted_and_a_missing_gradient_is_zero():
    second = {
        "w": W.astype(np.float16),
        "arg0": np.array(0.5, np.float32),
        "w.grads": W,
    }
    result, written = run_on(GOOD, second)
    assert "warning: in1: 'w.grads' is not a parameter" in result.stderr
    np.testing.assert_array_equal(written["w"], W * 0.75)


def test_wrong_contents():
    refused("in1 has no 'w'", GOOD, {"arg0": GOOD["arg0"]})
    refused("has no 'arg0'; add it, or pass --set lr=VALUE", {"w": W})
    refused(
        "its shape is [3, 2], and the module's is [2, 3]",
        GOOD | {"w": W.reshape(3, 2)},
    )
    refused("'w': a value is too large", GOOD | {"w": np.full((2, 3), 1e300)})
    refused("'w': its type is C64", GOOD | {"w": W.astype(np.complex64)})


def test_broken_promises():
    refused("'w' starts with another value on rank 1", GOOD, GOOD | {"w": W + 1})
    refused('"lr" has another value on rank 1', GOOD, GOOD | {"arg0": np.ones(1)})


def test_replicas_need_equal_reduced_gradients():
    message = "'w.grad' has another value on rank 1"
    refused(message, GOOD, GOOD | {"w.grad": -W}, module=REDUCED)
    refused(message, GOOD, {"w": W, "arg0": GOOD["arg0"]}, module=REDUCED)
    _, written = run_on(GOOD, module=REDUCED)
    np.testing.assert_array_equal(written["w"], W / 2)


def test_random_reduced_gradients_are_equal():
    done = dtopt_run("-", "--check", "--steps=2", input=REDUCED)
    assert done.returncode == 0, done.stderr


def test_checks_compare_reduced_gradients():
    module = (
        REDUCED
        + """
    func.func @lie(%own: tensor<2x3xf32>)
        attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "lie"} {
      %g = arith.negf %own {dtopt.uniform} : tensor<2x3xf32>
      dtopt.accumulate @w, %g : tensor<2x3xf32>
      return
    }"""
    )
    done = dtopt_run("-", "--check", "--program=lie", "--program=main", input=module)
    assert re.search("ranks-disagree.*a reduced gradient of @w", done.stderr)


ENTRY = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
DAMAGED = {
    "it ends before byte 8": b"",
    "lies outside the file": save(GOOD)[:-1],
    "its first 8 bytes are not the length of a header": b"w,w.grad\n1,2\n",
    "in its header": raw(b'{"w": '),
    "nests too deeply": raw(b'{"w": {"more": ' + b"[" * 100000),
    "not a JSON object": raw(b"[" * 100000),
    "has 'w' twice": raw(b'{"w": %b, "w": {}}' % json.dumps(ENTRY).encode()),
    "has its shape twice": raw(b'{"w": {"shape": [], "shape": []}}'),
    "more than 1024 dimensions": raw({"w": ENTRY | {"shape": [1] * 2000}}),
    "a zero byte": raw({"w\0": ENTRY}, bytes(24)),
    "'^[[2J' needs": raw({"\x1b[2J": 3}),
    "w ... w": raw({"w" * 100000: 3}),
    "ends before byte 4000000008": (4 * 10**9).to_bytes(8, "little") + b"{}",
    # The product of this shape wraps around to 6.
    "of 'w' do not span": raw({"w": ENTRY | {"shape": [2**62 + 3, 2]}}, bytes(24)),
    "needs a dtype, a shape and two data_offsets": raw({"w": 3}),
    "overlap or leave a gap": raw({"w": ENTRY, "w.grad": ENTRY}, bytes(24)),
    "do not span its shape": raw({"w": ENTRY | {"dtype": "F16"}}, bytes(24)),
}


@pytest.mark.parametrize(("message", "data"), DAMAGED.items(), ids=DAMAGED)
def test_damaged_files(message, data):
    refused(message, data)


def test_places_past_4_gib_and_a_header_past_100_mb():
    far = 2**32 + 8
    header = {
        "hole": {"dtype": "I8", "shape": [far], "data_offsets": [0, far]},
        "w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [far, far + 24]},
    }
    with (
        tempfile.NamedTemporaryFile() as file,
        tempfile.NamedTemporaryFile() as out,
    ):
        file.write(raw(json.dumps(header).encode().ljust(100_000_008)))
        file.seek(far, os.SEEK_CUR)
        file.write(W.tobytes())
        file.flush()
        options = f"--inputs={file.name}", f"--outputs={out.name}", "--steps=0"
        module = MODULE.replace("dp = 2", "dp = 1")
        dtopt_run("-", *options, input=module).check_returncode()
        np.testing.assert_array_equal(load(Path(out.name).read_bytes())["w"], W)


def test_a_full_disk_leaves_the_old_file():
    faults = {
        "LD_PRELOAD": f"{BUILD}/lib/libdtopt-test-disk.so",
        "DISK_FAULT": "0 2 full",
    }
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        out.write_text("old")
        result = dtopt_run(
            "-", f"--outputs={out}", input=MODULE, env=os.environ | faults
        )
        assert "out: No space left on device" in result.stderr
        assert (os.listdir(folder), out.read_text()) == (["out"], "old")

        out = out.rename(out.with_name("no-room"))
        options = {"input": MODULE, "env": os.environ | faults}
        result = dtopt_run("-", f"--pipeline=plan={out}", **options)
        assert "No space left on device" in result.stderr
        assert (os.listdir(folder), out.read_text()) == ([out.name], "old")


def test_nothing_would_be_lost():
    staged = MODULE.replace("= @sgd}", "= @sgd, ranks = #dtopt.ranks<dp = 1>}")
    refused("put {rank} in the --outputs path", GOOD, module=staged)
    clash = MODULE + '\ndtopt.param @"w.grad" : tensor<2x3xf32>'
    refused("'w.grad' would have two meanings", GOOD, module=clash)
