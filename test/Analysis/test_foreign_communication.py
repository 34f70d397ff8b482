"""Communication that cannot be judged is unproven wherever it stands. Other ops pass."""
# RUN: %pytest %s

import re
import subprocess

import pytest

MODULE = """dtopt.mesh [dp = 2]
shard.grid @grid(shape = 2)
func.func private @MPI_Barrier()
func.func private @MPI_Wtime()
func.func private @ncclAllReduce()
llvm.func @bkcl_all_reduce()
func.func private @helper(%x: tensor<4xf32>, %m: memref<4xf32>, %n: i32) {{
  %world = mpi.comm_world : !mpi.comm
  scf.execute_region {{
    {}
    scf.yield
  }}
  return
}}
func.func @f(%x: tensor<4xf32>, %m: memref<4xf32>, %n: i32)
    attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
  func.call @helper(%x, %m, %n) : (tensor<4xf32>, memref<4xf32>, i32) -> ()
  return
}}"""


def generic(names):
    return [f'"{name}"(%x) : (tensor<4xf32>) -> ()' for name in names.split()]


def verify(ops, options=""):
    command = [
        "dtopt-opt",
        "--allow-unregistered-dialect",
        f"--dtopt-verify-comm={options}",
    ]
    text = MODULE.format("\n".join(ops))
    done = subprocess.run(
        command, input=text, text=True, capture_output=True, check=False
    )
    said = re.findall(r"(error|warning): (\S+ \S+)", done.stderr)
    return done.returncode, said


@pytest.mark.parametrize(
    ("options", "status", "kind"),
    [("", 1, "error"), ("allow-unproven", 0, "warning")],
    ids=["strict", "allow-unproven"],
)
def test_communication_is_unproven(options, status, kind):
    communicating = generic("""vhlo.all_reduce_v2 vhlo.send_v1 mhlo.ragged_all_to_all
        sdy.all_gather sdy.collective_permute sdy.reshard""")
    names = [re.search(r"\w+\.\w+", op)[0] for op in communicating]
    got = verify(communicating, options)
    assert got == (status, [(kind, f"[unproven] {name}") for name in names]), got


@pytest.mark.parametrize(
    "call",
    [
        "func.call @MPI_Barrier",
        "func.call @ncclAllReduce",
        "llvm.call @bkcl_all_reduce",
    ],
)
def test_call_of_a_library_is_unproven(call):
    got = verify([f"{call}() : () -> ()"])
    assert got == (1, [("error", f"[unproven] {call.split()[1]}")]), got


def test_other_ops_pass():
    got = verify(
        [
            "func.call @MPI_Wtime() : () -> ()",
            "mpi.init",
            "%rank = mpi.comm_rank(%world) : i32",
            "%size = mpi.comm_size(%world) : i32",
            "%index = shard.process_linear_index on @grid : index",
            "%own = shard.all_slice %x on @grid grid_axes = [0] slice_axis = 0 : tensor<4xf32> -> tensor<2xf32>",
            *generic("""stablehlo.broadcast stablehlo.gather stablehlo.partition_id
                stablehlo.reduce stablehlo.scatter sdy.all_slice sdy.manual_computation
                sdy.sharding_constraint host.send"""),
        ]
    )
    assert got == (0, []), got
