"""Verdicts on mpi, shard and StableHLO, in modules that have nothing of dtopt's."""
# RUN: %pytest %s

import re

import pytest
from verdicts import verdict_on

CASES = []


def case(expected, text, options=""):
    dialect = next(d for d in ("mpi", "shard", "stablehlo", "dtopt") if f"{d}." in text)
    rule = re.match(r"[\w-]+", expected)[0]
    name = f"{dialect}-{rule}-{len(CASES)}"
    CASES.append(pytest.param(expected, text, options, id=name))


def mpi(body, size=2, before=""):
    stated = f'attributes {{dlti.map = #dlti.map<"MPI:comm_world_size" = {size}>}}'
    return f"""module {stated if size else ""} {{ {before}
      func.func @main(%a: memref<4xf32>, %b: memref<2x2xf32>, %h: memref<4xbf16>,
                      %long: memref<8xf32>, %any: memref<?xf32>, %own: i1, %k: i32) {{
        %0 = arith.constant 0 : i32 %1 = arith.constant 1 : i32
        %2 = arith.constant 2 : i32 %wild = arith.constant -1 : i32
        mpi.init
        %w = mpi.comm_world : !mpi.comm
        %me = mpi.comm_rank(%w) : i32 %size = mpi.comm_size(%w) : i32
        %first = arith.cmpi eq, %me, %0 : i32 %other = arith.xori %me, %1 : i32
        {body}
        mpi.finalize
        return
    }} }}"""


BUFFERS = {"a": "4xf32", "b": "2x2xf32", "h": "4xbf16", "long": "8xf32", "any": "?xf32"}


def message(kind, buffer="a", tag="0", peer="other", comm="w"):
    op = f"mpi.{kind}(%{buffer}, %{tag}, %{peer}, %{comm}) : memref<{BUFFERS[buffer]}>"
    if kind[0] == "i":
        return f"%{kind}{tag} = {op}, i32, i32 -> !mpi.request "
    return f"{op}, i32, i32 "


def waits(*requests):
    return "".join(f"mpi.wait(%{one}) : !mpi.request " for one in requests)


def either(first, rest):
    return f"scf.if %first {{ {first} }} else {{ {rest} }}"


SEND, RECV = message("send"), message("recv")
PAIR = either(SEND, RECV)
case("ok", mpi(PAIR))
case("ok", mpi(either(SEND, message("recv", "b"))))
case("ok", mpi(either(SEND, message("recv", "any"))))
case("dtype-mismatch.* expects bf16", mpi(either(SEND, message("recv", "h"))))
case("shape-mismatch", mpi(either(message("send", "long"), RECV)))
case("deadlock.* send with tag 0 in @comm_world.*are buffered", mpi(SEND + RECV))
case("deadlock.* never comes", mpi(either(SEND, message("recv", tag="1"))))
case("unproven.* no wildcards", mpi(either(SEND, message("recv", peer="wild"))))
case("unproven.* no wildcards", mpi(either(SEND, message("recv", tag="k"))))
case("bad-peer", mpi(PAIR, size=3))
# Requests make progress in any order.
case("ok", mpi(message("isend") + message("irecv", "b") + waits("isend0", "irecv0")))
case("ok", mpi(message("isend") + message("recv", "b") + waits("isend0")))
case("deadlock", mpi(message("isend") + waits("isend0") + message("recv", "b")))
case("unwaited", mpi(message("isend") + message("recv", "b")))
TWO = message("isend") + message("isend", "h", "1") + waits("isend0", "isend1")
case("ok", mpi(either(TWO, message("recv", "h", "1") + RECV)))

# Without a size, only a mismatch is certain.
case("unproven. on 2 ranks, this cannot hang", mpi(PAIR, size=None))
case("ok", mpi(PAIR, size=None), "ranks=2")
case("ok", mpi(PAIR, size=None, before="dtopt.mesh [dp = 2]"))
case("unproven. on 2 ranks, rank 0", mpi(SEND + RECV, size=None))
case("dtype-mismatch", mpi(either(SEND, message("recv", "h")), None), "allow-unproven")


def agree(then="", kind="MPI_MAX"):
    return f"""%in = memref.alloca() : memref<i1> %out = memref.alloca() : memref<i1>
      memref.store %own, %in[] : memref<i1>
      mpi.allreduce(%in, %out, {kind}, %w) : memref<i1>, memref<i1>
      {then} %all = memref.load %out[] : memref<i1> scf.if %all {{ mpi.barrier(%w) }}"""


OVERWRITE = "memref.store %own, %out[] : memref<i1>"
case("ok", mpi(agree()))
case("divergent-control", mpi(agree(OVERWRITE)))
case("unproven", mpi(agree(f"scf.if %first {{ {OVERWRITE} }}")))
ALIAS = """%view = memref.reinterpret_cast %out to offset: [0], sizes: [], strides: []
  : memref<i1> to memref<i1> memref.store %own, %view[] : memref<i1>"""
case("unproven", mpi(agree(ALIAS)))
case(
    "collective-mismatch.*MPI_MAX.*MPI_LOR", mpi(either(agree(), agree("", "MPI_LOR")))
)

# What was never written may be anything.
HALF_SET = """%flags = memref.alloca() : memref<2xi1> %set = arith.constant true
  %at0 = arith.constant 0 : index %at1 = arith.constant 1 : index
  memref.store %set, %flags[%at1] : memref<2xi1>
  %flag = memref.load %flags[%at0] : memref<2xi1> scf.if %flag { mpi.barrier(%w) }"""
case("unproven", mpi(HALF_SET))
case("ok", mpi(HALF_SET.replace("load %flags[%at0]", "load %flags[%at1]")))

SPLIT = """%color = arith.divui %me, %2 : i32 %key = arith.subi %size, %me : i32
  %half = mpi.comm_split(%w, %color, %key) : !mpi.comm %at = mpi.comm_rank(%half) : i32
  %low = arith.cmpi eq, %color, %0 : i32 %leads = arith.cmpi eq, %at, %0 : i32 """
case("ok", mpi(SPLIT + "scf.if %low { mpi.barrier(%half) }", size=4))
case(
    r"deadlock. rank 1 .* barrier in @comm_split: rank 0",
    mpi(SPLIT + "scf.if %leads { mpi.barrier(%half) }", size=4),
)
# As --convert-shard-to-mpi leaves two reductions in a loop.
WHOLE = "%all = mpi.comm_split(%w, %0, %me) : !mpi.comm mpi.barrier(%all) "
BOTH = SPLIT + "mpi.barrier(%half) " + WHOLE
case("ok", mpi(f"scf.for %i = %0 to %2 step %1 : i32 {{ {BOTH} }}", size=4))
case("ok", mpi(f"cf.br ^next ^next: {BOTH}", size=4))
# Rank 0 comes to the common split when the others are at their second.
ALONE = "%one = mpi.comm_split(%w, %me, %me) : !mpi.comm"
CROSSED = either(ALONE, "") + WHOLE.replace("mpi.barrier(%all)", "") + either("", ALONE)
case("unproven", mpi(CROSSED + "mpi.barrier(%all)"))
ANYHOW = SPLIT.replace("%color, %key", "%k, %k")
case("unproven.* members are not known", mpi(ANYHOW + "mpi.barrier(%half)"))
HELPER = "func.func private @barrier(%c: !mpi.comm) { mpi.barrier(%c) return }"
CALL = "func.call @barrier(%w) : (!mpi.comm) -> ()"
case("ok", mpi(either(CALL, "mpi.barrier(%w)"), before=HELPER))
case("deadlock", mpi(either(CALL, ""), before=HELPER))

# A bufferized module may have memrefs only as its arguments.
LOADED = """dtopt.mesh [dp = 2] dtopt.group @g axes [dp]
  func.func @f(%m: memref<i1> {dtopt.uniform = "m"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
    %flag = memref.load %m[] : memref<i1> scf.if %flag { dtopt.barrier in @g } return }"""
case("ok", LOADED)


def shard(first, rest=None, shape="2x3"):
    return f"""shard.grid @grid(shape = {shape})
      func.func @main(%x: tensor<6xf32>, %h: tensor<6xf16>, %m: memref<6xf32>) {{
        %0 = arith.constant 0 : index
        %row, %column = shard.process_multi_index on @grid : index, index
        %first = arith.cmpi eq, %row, %0 : index
        {first if rest is None else either(first, rest)}
        return
    }}"""


def on(name, axis, words="", to="6xf32", given="%x", kind="6xf32"):
    types = f"tensor<{kind}> -> tensor<{to}>"
    if re.search("root|destination|source", words):
        types = f"(tensor<{kind}>) -> tensor<{to}>"
    op = f"shard.{name} {given} on @grid grid_axes = [{axis}] {words} : {types}"
    return f"%{name} = {op} "


EACH = [
    on("all_reduce", 0),
    on("all_gather", 0, "gather_axis = 0", "12xf32"),
    on("all_to_all", 0, "split_axis = 0 concat_axis = 0"),
    on("reduce_scatter", 0, "scatter_axis = 0", "3xf32"),
    on("broadcast", 0, "root = [1]"),
    on("reduce", 0, "root = [1]"),
    on("gather", 0, "gather_axis = 0 root = [1]", "12xf32"),
    on("scatter", 0, "scatter_axis = 0 root = [1]", "3xf32"),
    on("shift", 0, "shift_axis = 0 offset = 1"),
    "%halo = shard.update_halo %m on @grid split_axes = [[0]] halo_sizes = [1, 1] : memref<6xf32>",
]
case("ok", shard(" ".join(EACH)))
for op in EACH:
    name = re.search(r"shard\.(\w+)", op)[1]
    case(f"deadlock.* this {name} in @axis0: rank 3", shard(op, ""))
case("ok", shard(on("all_reduce", 1), ""))
case("collective-mismatch.* reduce sum.* gather", shard(EACH[5], EACH[6]))
case(
    "collective-mismatch.* by 1 .* by 2", shard(EACH[8], EACH[8].replace("= 1", "= 2"))
)
case("collective-mismatch.* root 1", shard(EACH[4], EACH[4].replace("[1]", "[0]")))
DYNAMIC = EACH[4].replace("[1]", f"[{-(2**63)}]")
case("unproven.* one number for each", shard(DYNAMIC))
TO_ROW_1 = on("send", 0, "destination = [1]")
case("ok", shard(TO_ROW_1, on("recv", 0, "source = [0]")))
HALVES = on("recv", 0, "source = [0]", "6xf16", "%h", "6xf16")
case("dtype-mismatch", shard(TO_ROW_1, HALVES))
case("unproven. on 4 ranks", shard(EACH[0], shape="?x2"))
case("deadlock.* rank 2", shard(EACH[0], "", shape="?x2"), "ranks=6")
case("deadlock.* rank 3", "dtopt.mesh [dp = 6] " + shard(EACH[0], ""))
case("unproven. shard.all_reduce", "dtopt.mesh [dp = 4] " + shard(EACH[0]))

TOKEN = "!stablehlo.token"


def hlo(*ops, counts=None):
    counted = "mhlo.num_replicas = {} : i32, mhlo.num_partitions = {} : i32"
    return f"""module {f"attributes {{{counted.format(*counts)}}}" if counts else ""} {{
      func.func @main(%x: tensor<4xf32>, %h: tensor<4xbf16>, %own: tensor<i1>) {{
        %t = "stablehlo.after_all"() : () -> {TOKEN}
        {" ".join(ops)}
        return
    }} }}"""


def channel(number):
    return f"channel_handle = #stablehlo.channel_handle<handle = {number}, type = 1>"


def gather(groups, more=""):
    shape = f"{len(groups)}x{len(groups[0])}"
    return f""""stablehlo.all_gather"(%x) {{all_gather_dim = 0, {more}
      replica_groups = dense<{groups}> : tensor<{shape}xi64>}} : (tensor<4xf32>) -> tensor<8xf32>"""


def hlo_if(condition, op):
    arms = f'{{ {op} "stablehlo.return"() : () -> () }}, {{ "stablehlo.return"() : () -> () }}'
    return f'"stablehlo.if"({condition}) ({arms}) : (tensor<i1>) -> ()'


def where_0(kind, op):
    return f"""%id = "stablehlo.{kind}_id"() : () -> tensor<ui32>
      %rest = "stablehlo.convert"(%id) : (tensor<ui32>) -> tensor<i1>
      %is0 = "stablehlo.not"(%rest) : (tensor<i1>) -> tensor<i1> {hlo_if("%is0", op)}"""


# What the numbers of a group name depends on the channel and on a flag.
ACROSS = channel(1) + ","
GLOBAL = ACROSS + "use_global_device_ids,"
for expected, kind, op in [
    ("ok", "partition", gather([[0, 1]])),
    ("deadlock", "replica", gather([[0, 1]])),
    ("ok", "replica", gather([[0], [1]], ACROSS)),
    ("deadlock", "partition", gather([[0], [1]], ACROSS)),
    ("ok", "partition", gather([[0, 2], [1, 3]], GLOBAL)),
    ("deadlock.*@ranks.0_3.1_2", "partition", gather([[0, 3], [1, 2]], GLOBAL)),
    ("unproven.* each device once", "partition", gather([[0, 0], [1, 9]], GLOBAL)),
]:
    case(expected, hlo(where_0(kind, op), counts=(2, 2)))
case("deadlock", hlo(where_0("replica", gather([[0, 1, -1], [2, 3, 4]]))))
case("divergent-control", hlo(hlo_if("%own", gather([[0, 1]]))))
ITSELF = """%c = "sdy.sharding_constraint"(%c) : (tensor<i1>) -> tensor<i1>"""
case("operand 0 is used before it", hlo(hlo_if("%own", ITSELF), gather([[0, 1]])))


def send(number, value="%x", kind="f32", more=""):
    types = f"(tensor<4x{kind}>, {TOKEN}) -> {TOKEN}"
    return f'"stablehlo.send"({value}, %t) {{{more} {channel(number)}}} : {types}'


def recv(number, kind="f32"):
    types = f"({TOKEN}) -> (tensor<4x{kind}>, {TOKEN})"
    return f'"stablehlo.recv"(%t) {{{channel(number)}}} : {types}'


# Stages are modules in one, and their channels say who talks to whom.
FIRST, MIDDLE = hlo(send(1), recv(3)), hlo(recv(1), send(2))
case("ok", FIRST + MIDDLE + hlo(recv(2), send(3)))
case("deadlock.* cycle of 2", hlo(send(1), recv(2)) + hlo(send(2), recv(1)))
case("deadlock.* never comes", FIRST + MIDDLE + hlo(recv(2)))
case("dtype-mismatch.*stage = 2", FIRST + MIDDLE + hlo(recv(2, "bf16"), send(3)))
case("ok", hlo(gather([[0, 1]]), send(1)) + hlo(recv(1), gather([[0, 1]])))
case("ok", hlo(gather([[0, 1]]), send(1, more="is_host_transfer = true,")))
case("unproven.* does not tell its partner", hlo(gather([[0, 1]]), send(1)))


@pytest.mark.parametrize(("expected", "text", "options"), CASES)
def test_verdict(expected, text, options):
    said = verdict_on(text, f"--dtopt-verify-comm={options}")
    assert re.match(expected, said), f"{said}\n{text}"
