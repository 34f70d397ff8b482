"""The verifier works out a value only if the generated code must get the same one."""
# RUN: %python %s

import re
import subprocess
import unittest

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


class Folding(unittest.TestCase):
    def test_exact(self):
        for op, value in [
            ("arith.addi <127 : i8>, <1 : i8> : i8", "-128 : i8"),
            ("arith.addi <127 : i8>, <1 : i8> overflow<nuw> : i8", "-128 : i8"),
            ("arith.subi <0 : i8>, <1 : i8> overflow<nsw> : i8", "-1 : i8"),
            ("arith.shli <1 : i32>, <31 : i32> : i32", f"{MIN} : i32"),
            ("arith.divsi <6 : i32>, <-2 : i32> exact : i32", "-3 : i32"),
            ("arith.fptosi <-128.5 : f32> : f32 to i8", "-128 : i8"),
            ("arith.addf <1.0e9 : f32>, <1.0 : f32> : f32", "1.0e9 : f32"),
            ("arith.extf <0.5 : f16> : f16 to f32", "0.5 : f32"),
            ("math.sqrt <9.0 : f64> : f64", "3.0 : f64"),
            ("math.ipowi <2 : i32>, <5 : i32> : i32", "32 : i32"),
            (affine("d mod s", -1, 4), "3 : index"),
            (
                "affine.linearize_index disjoint [<1 : index>, <2 : index>] by (2, 4) : index",
                "6 : index",
            ),
            (
                "tensor.extract <dense<[4,5]> : tensor<2xi32>>[<1 : index>] : tensor<2xi32>",
                "5 : i32",
            ),
        ]:
            with self.subTest(op):
                self.assertEqual(verdict(barrier_if(op, value), BARRIER), "proved")

    def test_equal_but_not_known(self):
        for op, value in [
            ("math.exp <0.0 : f32> : f32", "1.0 : f32"),
            ("math.powf <2.0 : f64>, <3.0 : f64> : f64", "8.0 : f64"),
            ("arith.remf <7.0 : f32>, <4.0 : f32> : f32", "3.0 : f32"),
            ("arith.maximumf <0.0 : f32>, <-0.0 : f32> : f32", "0.0 : f32"),
            ("arith.minimumf <-0.0 : f64>, <0.0 : f64> : f64", "0.0 : f64"),
            ("arith.sitofp <3 : i32> : i32 to bf16", "3.0 : bf16"),
            (
                "arith.mulf <0x00000001 : f32>, <0x7F000000 : f32> : f32",
                "0x34800000 : f32",
            ),
            (
                "arith.divf <0.0 : f32>, <0.0 : f32> : f32\n%w = arith.bitcast %v : f32 to i32",
                "0x7FC00000 : i32",
            ),
        ]:
            with self.subTest(op):
                body = barrier_if(op, value).replace(
                    "eq, %v", "eq, %w" if "%w" in op else "eq, %v"
                )
                self.assertIn("[unproven]", verdict(body, BARRIER))
                self.assertIn("[unproven]", verdict(body, ""))
                self.assertEqual(verdict(body, body), "proved")

    def test_undefined(self):
        for op, kind in [
            ("arith.addi <127 : i8>, <1 : i8> overflow<nsw> : i8", "i8"),
            ("arith.subi <0 : i8>, <1 : i8> overflow<nuw> : i8", "i8"),
            ("arith.muli <16 : i8>, <16 : i8> overflow<nuw> : i8", "i8"),
            ("arith.shli <64 : i8>, <1 : i8> overflow<nsw> : i8", "i8"),
            ("arith.trunci <256 : i32> overflow<nuw> : i32 to i8", "i8"),
            ("arith.shrui <1 : i32>, <32 : i32> : i32", "i32"),
            ("arith.shrsi <3 : i32>, <1 : i32> exact : i32", "i32"),
            ("index.shl <1 : index>, <64 : index>", "index"),
            ("arith.divui <7 : i32>, <2 : i32> exact : i32", "i32"),
            ("arith.divui <7 : i32>, <0 : i32> : i32", "i32"),
            (f"arith.remsi <{MIN} : i32>, <-1 : i32> : i32", "i32"),
            ("arith.fptosi <128.0 : f32> : f32 to i8", "i8"),
            ("arith.fptoui <-1.0 : f32> : f32 to i8", "i8"),
            ("math.ipowi <0 : i32>, <-1 : i32> : i32", "i32"),
            (affine("d floordiv s", 7, -2), "index"),
            (affine("d * s", 2**62, 4), "index"),
            (
                "affine.linearize_index disjoint [<0 : index>, <5 : index>] by (2, 4) : index",
                "index",
            ),
            (
                "tensor.extract <dense<4> : tensor<2xi32>>[<2 : index>] : tensor<2xi32>",
                "i32",
            ),
            (
                "vector.extract <dense<4> : vector<2xi32>>[<2 : index>] : i32 from vector<2xi32>",
                "i32",
            ),
        ]:
            with self.subTest(op):
                body = barrier_if(op, f"0 : {kind}")
                self.assertIn("on an undefined value", verdict(body, body))

    def test_sparse_constants(self):
        table = "<sparse<[[1]],[3]> : tensor<2xi8>>"
        body = f"%t = arith.addi {table}, {table} : tensor<2xi8>\n"
        body += barrier_if("tensor.extract %t[<1 : index>] : tensor<2xi8>", "6 : i8")
        self.assertEqual(verdict(body, body), "proved")

    def test_poison_spreads_but_not_through_a_select(self):
        poison = "%p = arith.subi <0 : i8>, <1 : i8> overflow<nuw> : i8\n%no = arith.constant false\n"
        masked = f"""%q = arith.trunci %p : i8 to i1\n%c = arith.andi %no, %q : i1
            scf.if %c {{ {BARRIER} }} else {{ {BARRIER} }}"""
        self.assertIn("on an undefined value", verdict(poison + masked, BARRIER))
        unchosen = barrier_if("arith.select %no, %p, <1 : i8> : i8", "1 : i8")
        self.assertEqual(verdict(poison + unchosen, BARRIER), "proved")

    def test_fast_math(self):
        add = "arith.addf {}, <1.0 : f32> fastmath<reassoc> : f32"
        constant = barrier_if(add.format("<1.0 : f32>"), "2.0 : f32")
        self.assertIn("[unproven]", verdict(constant, BARRIER))
        uniform = barrier_if(add.format("%u"), "2.0 : f32")
        self.assertRegex(verdict(uniform, uniform), "unproven|deadlock")
        helper = re.sub(r"attributes.*>}", "", entry(2, uniform))
        call = "func.call @on2(%u) : (f32) -> ()"
        self.assertRegex(verdict(call, call, helper), "unproven|deadlock")
        # One copy of the code gives one result.
        both = HEAD + entry(0, uniform).replace("dp = 0", "")
        subprocess.check_output(
            ["dtopt-opt", "--dtopt-verify-comm"], input=both.encode()
        )

    def test_loop_variables(self):
        for sign, end, step, wanted in [
            ("", 120, 60, "proved"),
            ("", 127, 64, "overflows"),
            ("unsigned", 127, 64, "proved"),
            ("unsigned", 200, 128, "overflows"),
        ]:
            with self.subTest((sign, end, step)):
                loop = f"scf.for {sign} %i = <0 : i8> to <{end} : i8> step <{step} : i8> : i8"
                self.assertIn(
                    wanted, verdict(f"{loop} {{ {BARRIER} }}", f"{BARRIER}\n{BARRIER}")
                )

    def test_a_switch_compares_all_bits_at_run_time(self):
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
        self.assertEqual("".join(taken), "012399999", done.stderr)


unittest.main()
