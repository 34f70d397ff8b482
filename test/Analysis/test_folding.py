"""The verifier works out a value only if the generated code must get the same one."""
# RUN: %pytest %s

import re
import subprocess

import pytest
from running import dtopt_run

HEAD = "dtopt.mesh [dp = 2]\ndtopt.group @g axes [dp]\n"
BARRIER = "dtopt.barrier in @g"
MIN = -(2**31)


def entry(rank, body):
    """`<3 : i32>` in the body stands for that constant."""
    constants = []

    def name(found):
        constants.append(f"%k{len(constants)} = arith.constant {found[1]}\n")
        return f"%k{len(constants) - 1}"

    body = re.sub(r"(?<=[ \[(])<(\S+ : \S+)>", name, body)
    return f"""func.func @on{rank}(%u: f32 {{dtopt.uniform = "u"}})
        attributes {{dtopt.ranks = #dtopt.ranks<dp = {rank}>}} {{
        {"".join(constants)} {body}\nreturn }}\n"""


def verdict(first, second, rest=""):
    done = subprocess.run(
        ["dtopt-opt", "--dtopt-verify-comm"],
        input=HEAD + entry(0, first) + entry(1, second) + rest,
        capture_output=True,
        text=True,
        check=False,
    )
    return re.search(r"error: (.*)", done.stderr)[1] if done.returncode else "proved"


def barrier_if(op, value):
    kind = value.split()[-1]
    compare = "cmpf oeq" if "f" in kind else "cmpi eq"
    return f"""%v = {op}\n%c = arith.{compare}, %v, <{value}> : {kind}
        scf.if %c {{ {BARRIER} }}"""


def affine(expression, dim, symbol):
    return f"affine.apply affine_map<(d)[s] -> ({expression})>(<{dim} : index>)[<{symbol} : index>]"


EXACT = {
    "addi": ("arith.addi <127 : i8>, <1 : i8> : i8", "-128 : i8"),
    "addi-nuw": ("arith.addi <127 : i8>, <1 : i8> overflow<nuw> : i8", "-128 : i8"),
    "subi-nsw": ("arith.subi <0 : i8>, <1 : i8> overflow<nsw> : i8", "-1 : i8"),
    "shli": ("arith.shli <1 : i32>, <31 : i32> : i32", f"{MIN} : i32"),
    "divsi-exact": ("arith.divsi <6 : i32>, <-2 : i32> exact : i32", "-3 : i32"),
    "fptosi": ("arith.fptosi <-128.5 : f32> : f32 to i8", "-128 : i8"),
    "addf": ("arith.addf <1.0e9 : f32>, <1.0 : f32> : f32", "1.0e9 : f32"),
    "extf": ("arith.extf <0.5 : f16> : f16 to f32", "0.5 : f32"),
    "sqrt": ("math.sqrt <9.0 : f64> : f64", "3.0 : f64"),
    "ipowi": ("math.ipowi <2 : i32>, <5 : i32> : i32", "32 : i32"),
    "mod": (affine("d mod s", -1, 4), "3 : index"),
    "linearize": (
        "affine.linearize_index disjoint [<1 : index>, <2 : index>] by (2, 4) : index",
        "6 : index",
    ),
    "extract": (
        "tensor.extract <dense<[4,5]> : tensor<2xi32>>[<1 : index>] : tensor<2xi32>",
        "5 : i32",
    ),
}


@pytest.mark.parametrize(("op", "value"), EXACT.values(), ids=EXACT)
def test_exact(op, value):
    assert verdict(barrier_if(op, value), BARRIER) == "proved"


NOT_KNOWN = {
    "exp": ("math.exp <0.0 : f32> : f32", "1.0 : f32"),
    "powf": ("math.powf <2.0 : f64>, <3.0 : f64> : f64", "8.0 : f64"),
    "remf": ("arith.remf <7.0 : f32>, <4.0 : f32> : f32", "3.0 : f32"),
    "maximumf": ("arith.maximumf <0.0 : f32>, <-0.0 : f32> : f32", "0.0 : f32"),
    "minimumf": ("arith.minimumf <-0.0 : f64>, <0.0 : f64> : f64", "0.0 : f64"),
    "to-bf16": ("arith.sitofp <3 : i32> : i32 to bf16", "3.0 : bf16"),
    "subnormal": (
        "arith.mulf <0x00000001 : f32>, <0x7F000000 : f32> : f32",
        "0x34800000 : f32",
    ),
    "nan": (
        "arith.divf <0.0 : f32>, <0.0 : f32> : f32\n%w = arith.bitcast %v : f32 to i32",
        "0x7FC00000 : i32",
    ),
}


@pytest.mark.parametrize(("op", "value"), NOT_KNOWN.values(), ids=NOT_KNOWN)
def test_equal_but_not_known(op, value):
    body = barrier_if(op, value).replace("eq, %v", "eq, %w" if "%w" in op else "eq, %v")
    assert "[unproven]" in verdict(body, BARRIER)
    assert "[unproven]" in verdict(body, "")
    assert verdict(body, body) == "proved"


UNDEFINED = {
    "addi-nsw": ("arith.addi <127 : i8>, <1 : i8> overflow<nsw> : i8", "i8"),
    "subi-nuw": ("arith.subi <0 : i8>, <1 : i8> overflow<nuw> : i8", "i8"),
    "muli-nuw": ("arith.muli <16 : i8>, <16 : i8> overflow<nuw> : i8", "i8"),
    "shli-nsw": ("arith.shli <64 : i8>, <1 : i8> overflow<nsw> : i8", "i8"),
    "trunci-nuw": ("arith.trunci <256 : i32> overflow<nuw> : i32 to i8", "i8"),
    "shrui": ("arith.shrui <1 : i32>, <32 : i32> : i32", "i32"),
    "shrsi-exact": ("arith.shrsi <3 : i32>, <1 : i32> exact : i32", "i32"),
    "index-shl": ("index.shl <1 : index>, <64 : index>", "index"),
    "divui-exact": ("arith.divui <7 : i32>, <2 : i32> exact : i32", "i32"),
    "divui-zero": ("arith.divui <7 : i32>, <0 : i32> : i32", "i32"),
    "remsi": (f"arith.remsi <{MIN} : i32>, <-1 : i32> : i32", "i32"),
    "fptosi": ("arith.fptosi <128.0 : f32> : f32 to i8", "i8"),
    "fptoui": ("arith.fptoui <-1.0 : f32> : f32 to i8", "i8"),
    "ipowi": ("math.ipowi <0 : i32>, <-1 : i32> : i32", "i32"),
    "floordiv": (affine("d floordiv s", 7, -2), "index"),
    "affine-product": (affine("d * s", 2**62, 4), "index"),
    "linearize": (
        "affine.linearize_index disjoint [<0 : index>, <5 : index>] by (2, 4) : index",
        "index",
    ),
    "tensor-extract": (
        "tensor.extract <dense<4> : tensor<2xi32>>[<2 : index>] : tensor<2xi32>",
        "i32",
    ),
    "vector-extract": (
        "vector.extract <dense<4> : vector<2xi32>>[<2 : index>] : i32 from vector<2xi32>",
        "i32",
    ),
}


@pytest.mark.parametrize(("op", "kind"), UNDEFINED.values(), ids=UNDEFINED)
def test_undefined(op, kind):
    body = barrier_if(op, f"0 : {kind}")
    assert "on an undefined value" in verdict(body, body)


def test_sparse_constants():
    table = "<sparse<[[1]],[3]> : tensor<2xi8>>"
    body = f"%t = arith.addi {table}, {table} : tensor<2xi8>\n"
    body += barrier_if("tensor.extract %t[<1 : index>] : tensor<2xi8>", "6 : i8")
    assert verdict(body, body) == "proved"


def test_poison_spreads_but_not_through_a_select():
    poison = "%p = arith.subi <0 : i8>, <1 : i8> overflow<nuw> : i8\n%no = arith.constant false\n"
    masked = f"""%q = arith.trunci %p : i8 to i1\n%c = arith.andi %no, %q : i1
        scf.if %c {{ {BARRIER} }} else {{ {BARRIER} }}"""
    assert "on an undefined value" in verdict(poison + masked, BARRIER)
    unchosen = barrier_if("arith.select %no, %p, <1 : i8> : i8", "1 : i8")
    assert verdict(poison + unchosen, BARRIER) == "proved"


def test_fast_math():
    add = "arith.addf {}, <1.0 : f32> fastmath<reassoc> : f32"
    constant = barrier_if(add.format("<1.0 : f32>"), "2.0 : f32")
    assert "[unproven]" in verdict(constant, BARRIER)
    uniform = barrier_if(add.format("%u"), "2.0 : f32")
    assert re.search("unproven|deadlock", verdict(uniform, uniform))
    helper = re.sub(r"attributes.*>}", "", entry(2, uniform))
    call = "func.call @on2(%u) : (f32) -> ()"
    assert re.search("unproven|deadlock", verdict(call, call, helper))
    # One copy of the code gives one result.
    both = HEAD + entry(0, uniform).replace("dp = 0", "")
    subprocess.check_output(["dtopt-opt", "--dtopt-verify-comm"], input=both.encode())


@pytest.mark.parametrize(
    ("sign", "end", "step", "wanted"),
    [
        ("", 120, 60, "proved"),
        ("", 127, 64, "overflows"),
        ("unsigned", 127, 64, "proved"),
        ("unsigned", 200, 128, "overflows"),
    ],
)
def test_loop_variables(sign, end, step, wanted):
    loop = f"scf.for {sign} %i = <0 : i8> to <{end} : i8> step <{step} : i8> : i8"
    assert wanted in verdict(f"{loop} {{ {BARRIER} }}", f"{BARRIER}\n{BARRIER}")


def test_a_switch_compares_all_bits_at_run_time():
    cases = [0, 2**30, 2**32 + 1, -1]
    probes = [*cases, 1, 2**30 + 1, 2**32, 2**32 - 1, -(2**32)]
    arm = "{{ %k = arith.constant {} : i32\nscf.yield %k : i32 }}\n"
    arms = "".join(f"case {c} {arm.format(i)}" for i, c in enumerate(cases))
    places = range(len(probes))
    types = ", ".join("i32" for _ in places)
    module = f"""dtopt.mesh [dp = 1]
        func.func private @choose(%n: index) -> i32 {{
          %r = scf.index_switch %n -> i32 {arms} default {arm.format(9)}
          return %r : i32
        }}
        func.func @f({", ".join(f"%n{i}: index" for i in places)}) -> ({types})
            attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
          {" ".join(f"%r{i} = func.call @choose(%n{i}) : (index) -> i32" for i in places)}
          return {", ".join(f"%r{i}" for i in places)} : {types}
        }}"""
    settings = [f"--set=arg{i}={probe}" for i, probe in enumerate(probes)]
    done = dtopt_run("-", *settings, input=module)
    taken = re.findall(r"result\d+ = (\d+)", done.stdout)
    assert "".join(taken) == "012399999", done.stderr
