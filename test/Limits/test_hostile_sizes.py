"""Under a memory cap, huge inputs are compiled, or refused with a rule and a place."""
# RUN: %pytest %s

import re
import resource
import subprocess
import tempfile
from pathlib import Path

import pytest

ALL = "attributes {dtopt.ranks = #dtopt.ranks<>}"
RULES = "dtopt.muon @muon\ndtopt.adamw @adam\n"
STEP = """dtopt.sync_grads
    dtopt.step @muon lr %lr : f32
    dtopt.step @adam lr %lr : f32
    dtopt.zero_grads\n"""
BARRIER = "dtopt.barrier in @dp\n"


def module(body=STEP, declarations="", mesh="dp = 2"):
    return f"""dtopt.mesh [{mesh}]\ndtopt.group @dp axes [dp]\n{RULES}{declarations}
        func.func @main(%lr: f32 {{dtopt.uniform = "lr"}}, %c: i1 {{dtopt.uniform = "c"}},
                        %i: index) {ALL} {{\n{body}\nreturn\n}}"""


def param(shape, attributes="@muon", name="p"):
    return f"dtopt.param @{name} : tensor<{shape}xf32> {{optimizer = {attributes}}}\n"


def repeat(count, line):
    """`{0}` counts from 1, and `{1}` from 0."""
    return "".join(line.format(n + 1, n) + "\n" for n in range(count))


def chain(length, body=BARRIER, calls=1):
    call = "func.call @f{1}() : () -> ()\n" * calls
    return f"func.func private @f0() {{\n{body}return\n}}\n" + repeat(
        length, f"func.func private @f{{0}}() {{{{\n{call}return\n}}}}"
    )


def run_capped(text, command, gigabytes=2):
    with tempfile.TemporaryDirectory() as folder:
        data = text if isinstance(text, bytes) else text.encode()
        Path(folder, "m.mlir").write_bytes(data)
        cap = int(gigabytes * 2**30)
        return subprocess.run(
            [*command, "m.mlir"],
            cwd=folder,
            capture_output=True,
            errors="replace",
            timeout=120,
            check=False,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
        )


def compile_(text, pipeline="", *options, **cap):
    command = ["dtopt-compile", "-o", "m.so", f"--pipeline={pipeline}", *options]
    return run_capped(text, command, **cap)


def takes(*arguments):
    result = compile_(*arguments)
    assert result.returncode == 0, result.stderr[:2000]


def plans(text, pipeline=""):
    takes(text, pipeline, "--emit=plan")


def expect(result, pattern):
    assert result.returncode == 1, result.stderr[:2000]
    assert re.search(pattern, result.stderr), result.stderr[:2000]


def refuses(text, words, rule="too-large", pipeline=""):
    pattern = rf"m.mlir:\d+:\d+: error: \[{rule}\] .*{re.escape(words)}"
    expect(compile_(text, pipeline), pattern)


def test_meshes():
    weights = param("4096x4096") + param(2**33, "@adam", "b")
    takes(module(STEP, weights, f"dp = {2**24}"), "memory-cap-mb=1e6")
    refuses(module(mesh=f"dp = {2**24 + 1}"), "16777216 ranks")
    refuses(module(mesh=f"dp = {2**32}, tp = {2**32}"), "16777216 ranks")
    refuses(module(mesh=repeat(64, "a{0} = 1,") + "dp = 2"), "64 axes")
    many_axes = module(mesh=repeat(23, "a{0} = 2,") + "dp = 2")
    refuses(many_axes, "tell 16777216 ranks apart", "unproven")
    ring = "%r = dtopt.rank in @dp\n%x = dtopt.recv from %r in @dp : tensor<f32>"
    refuses(module(ring, mesh=f"dp = {2**24}"), "ranks apart", "unproven")
    refuses(module(ring, mesh="dp = 100000"), "never comes", "deadlock")


def test_a_million_ranks_that_are_all_followed():
    group = f"""dtopt.group @all ranks [{list(range(2**20))}]
        dtopt.color @c {{sync = @all}}\n"""
    declarations = group + param("64x64", "@muon, color = @c")
    text = module(STEP, declarations, f"dp = {2**20}")
    verify = ["dtopt-opt", "--dtopt-verify-comm", "-o", "out.mlir"]
    result = run_capped(text, verify, gigabytes=4)
    assert result.returncode == 0, result.stderr[:2000]
    long = module(BARRIER * 1000 + STEP, declarations, f"dp = {2**20}")
    expect(compile_(long), r"got through \d{4} of the 1048576 ranks")


def test_a_short_list_of_ranks_in_a_large_mesh():
    text = f"""dtopt.group @ends ranks [[0, {2**24 - 1}]]
        func.func @f() attributes {{dtopt.program = "p",
            dtopt.ranks = #dtopt.ranks<dp = [0, %d]>}} {{
          dtopt.barrier in @ends
          return
        }}"""
    takes(module("", text % (2**24 - 1), f"dp = {2**24}"))
    refuses(module("", text % 0, f"dp = {2**24}"), "never comes", "deadlock")


def test_an_entry_for_each_rank():
    entry = """func.func @f{0}() attributes {{dtopt.program = "p",
        dtopt.ranks = #dtopt.ranks<dp = {1}>}} {{ return }}"""
    entries = repeat(20000, entry) + entry.format(0, 19998)
    refuses(module("", entries, "dp = 20000"), "rank 19998", "bad-entry")


@pytest.mark.parametrize("target", ["cpu", "cuda", "xpu"])
def test_largest_shapes(target):
    weights = param(f"{2**31 - 1}x{2**16}") + param(2**47, "@adam", "b")
    takes(module(STEP, weights), f"target={target}")


def test_too_large_shapes():
    refuses(module(STEP, param(2**48 + 1, "@adam")), "2^48")
    refuses(module(STEP, param(f"0x{2**40}x{2**40}")), "2^48")
    refuses(module(STEP, param(f"{2**31}x2")), "2^31 - 1 rows")
    refuses(module(STEP, param("1x" * 64 + "1")), "64 dimensions")
    refuses(module(STEP, param(f"{2**22 + 1}x2x2")), "matrices")
    blocks = param(f"0x{2**31 - 1}x1", "@muon, split = [1]")
    refuses(module(STEP, blocks), "matrices")
    refuses(module(f"%x = tensor.empty() : tensor<{2**32}x{2**32}xi8>"), "2^48")
    vector = "%x = arith.constant dense<1> : vector<1000000000xi8>"
    refuses(module(vector), "use a tensor")


def test_an_empty_stack_beside_a_matrix_that_is_cut():
    weights = param("512x4096") + param("0x512x4096", name="none")
    plans(module(STEP, weights, "dp = 4"))


def test_a_color_along_many_axes():
    color = f"""dtopt.group @all axes [{repeat(23, "a{0},")} dp]
        dtopt.color @c {{sync = @all, shard = @dp}}"""
    text = module("", color, repeat(23, "a{0} = 2,") + "dp = 2")
    refuses(text, "too many ranks apart")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_constant_of_many_elements(target):
    kind = f"tensor<{2**33}xf32>"
    body = f"""%x = arith.constant dense<1.5> : {kind}
        %y = dtopt.all_reduce sum %x in @dp : {kind}"""
    takes(module(body), f"target={target}")


def test_gradient_ops_times_buckets():
    weights = "".join(param(1, "@adam", f"p{n}") for n in range(3000))
    text = module("dtopt.zero_grads\n" * 3000, weights)
    refuses(text, "raise comm-buffer-mb", pipeline="comm-buffer-mb=0")


def test_nesting():
    def nest(depth, body=""):
        return "scf.if %c {\n" * depth + body + "}\n" * depth

    takes(module(nest(990)))
    takes(module(nest(500, BARRIER)), "target=cuda")
    refuses(module(nest(600, BARRIER)), "nest deeper", "unproven")
    refuses(module(nest(100000)), "brackets nest")


def test_nested_attributes_and_types():
    aliases = "#a0 = 0\n" + repeat(100000, "#a{0} = [#a{1}]")
    doubling = "!t0 = i1\n" + repeat(100, "!t{0} = tuple<!t{1}, !t{1}>")
    for text, words in [
        (
            module(declarations="dtopt.sgd @s {momentum = " + "[" * 10**6),
            "brackets",
        ),
        (aliases + module("", "dtopt.sgd @s {momentum = #a100000}"), "brackets"),
        (doubling + module("", "dtopt.param @p : !t100"), "this alias"),
    ]:
        refuses(text, words)
        expect(run_capped(text, ["dtopt-opt"]), rf"too-large\] {words}")


def test_brackets_in_comments_and_strings_do_not_nest():
    takes(module(f"// {'[' * 2000}\n", f'func.func private @"\\"{"<" * 2000}"()'))


def test_calls():
    call = "func.call @f%d() : () -> ()"
    takes(module(call % 990, chain(990, "")), "target=cuda")
    refuses(module(call % 20000, chain(20000)), "calls nest")
    cycle = chain(20000, call % 20000 + "\n")
    refuses(module(call % 0, cycle), "calls nest")
    # Copied into the branch, these would be 200^3 calls.
    branch = f"%f = math.isfinite %lr : f32\nscf.if %f {{\n{call % 3}\n}}"
    plans(module(branch, chain(3, "%k = arith.constant 1 : i8\n", 200)), "target=cuda")


def test_long_chains_of_values():
    selects = repeat(5000, "%h{0} = arith.select %c, %h{1}, %h0 : f16")
    body = f"""%h0 = arith.truncf %lr : f32 to f16\n{selects}
        dtopt.sync_grads\ndtopt.step @adam lr %h5000 : f16"""
    plans(module(body, param(1, "@adam")))
    update = """%t{0} = scf.if %c -> tensor<2xf32> {{
          %n = linalg.fill ins(%lr : f32) outs(%t{1} : tensor<2xf32>) -> tensor<2xf32>
          scf.yield %n : tensor<2xf32>
        }} else {{ scf.yield %t{1} : tensor<2xf32> }}"""
    loop = f"""%e = tensor.empty() : tensor<2xf32>
        scf.for %j = %i to %i step %i iter_args(%t0 = %e) -> tensor<2xf32> {{
          {repeat(50, update)} scf.yield %t50 : tensor<2xf32>
        }}"""
    takes(module(loop))
    cases = repeat(20000, f"case {{0}} {{{{\n{BARRIER}scf.yield\n}}}}")
    switch = f"scf.index_switch %i\n{cases}default {{\n}}"
    refuses(module(switch), "can differ", "divergent-control")
    cycle = """%x = arith.addf %x, %x : tensor<?xf32>
        dtopt.send %x to 0 in @dp : tensor<?xf32>"""
    refuses(module("", cycle), "no entry reaches", "unproven")


def test_loops():
    loop = f"""%0 = arith.constant {-(2**63)} : i64
        %n = arith.constant {2**63 - 1} : i64
        %1 = arith.constant 1 : i64
        scf.for %j = %0 to %n step %1 : i64 {{\n{BARRIER}}}"""
    takes(module(loop))
    plans(module(f"cf.br ^a\n^a: {BARRIER}cf.br ^a\n^b:"))
    doubling = module("func.call @f40() : () -> ()", chain(40, calls=2))
    refuses(doubling, "more ops than the verifier follows", "unproven")


@pytest.mark.parametrize("option", ["comm-buffer-mb", "memory-cap-mb"])
def test_bad_options(option):
    for value in ("-1", "nan", "inf", "1e999"):
        refuses(module(), option, "bad-option", f"{option}={value}")
    no_number = compile_(module(), f"{option}=x")
    expect(no_number, rf"error: \[bad-option\] {option} is a number")


def test_extreme_options():
    refuses(module(), "memory-cap-mb", "bad-option", "memory-cap-mb=0")
    plans(module(STEP, param("2x2")), "comm-buffer-mb=1e308 memory-cap-mb=1e300")


def using(expression):
    return module(f"%j = affine.apply affine_map<(d) -> ({expression})>(%i)")


@pytest.mark.parametrize("term", ["-", "d + ", "2 * ", "d mod 3 - ", "d floordiv 7 + "])
def test_long_affine_expressions(term):
    refuses(using(term * 10**5 + "d"), "more than 2000 operators")
    takes(using(term * 990 + "d"))


def test_a_long_expression_in_a_deep_nest():
    deepest = f"%j = affine.apply affine_map<(d) -> ({'-' * 1990}d)>(%i)"
    takes(module("scf.if %c {\n" * 990 + deepest + "}\n" * 990))


def test_words_in_names_are_no_operators():
    plans(module("", repeat(3000, "dtopt.adamw @model.mod.div{0}")))


def test_too_little_memory():
    text = module(STEP, param(f"{2**22}x2x2"))
    result = compile_(text, "", "--diagnostics=json", gigabytes=0.6)
    expect(result, '^{.*"the module needs more memory than there is"')


def test_an_alias_ends_where_an_op_begins():
    unindented = "#a0 = 0\n" + repeat(2000, "#a{0} =\n[#a{1}]")
    refuses(unindented + module(), "brackets nest")
    large = "!t0 = i1\n" + repeat(18, "!t{0} = tuple<!t{1}, !t{1}>")
    uses = repeat(9, "func.func private @f{0}(!t18)")
    text = f"{large}  module {{\n{module('', uses)}}}"
    assert run_capped(text, ["dtopt-compile", "--check=syntax"]).returncode == 0


def test_an_array_of_indices():
    indices = param("2x2", "@muon, split = array<index: 1>")
    refuses(module(STEP, indices), "write array<i64>", "bad-type")
