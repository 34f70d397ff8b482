"""What cannot be proved hides no mismatch, and makes up none."""
# RUN: %pytest %s

import re
import subprocess

import pytest


def send(kind, peer="1"):
    return f"dtopt.send %{kind} to {peer} in @g : tensor<4x{kind}> "


def recv(kind, peer="0"):
    return f"dtopt.recv from {peer} in @g : tensor<4x{kind}> "


def opaque(body):
    return f'scf.execute_region {{ %c = "host.flag"() : () -> i1 scf.if %c {{ {body} }} scf.yield }} '


def region(body):
    return f'"host.repeat"() ({{ {body} "host.end"() : () -> () }}, {{}}) : () -> () '


def rounds(end, body):
    return f"scf.for %i = %0 to {end} step %1 {{ {body} }} "


ELSEWHERE = region("dtopt.barrier in @other")
SOMEWHERE = '%p = "host.peer"() : () -> index '
CASES = {
    "opaque": ("dtype-mismatch", opaque(send("f32")), opaque(recv("f16"))),
    "region": ("dtype-mismatch", region(send("f32")), recv("f16")),
    "loops": (
        "dtype-mismatch",
        rounds("%n", send("f32")),
        rounds("%square", recv("f16")),
    ),
    "after-opaque": (
        "dtype-mismatch",
        opaque(send("f32")) + send("f16"),
        opaque(recv("f32")) * 2,
    ),
    "after-another-group": (
        "dtype-mismatch",
        ELSEWHERE + send("f32") + send("f16"),
        ELSEWHERE + recv("f16") + recv("f32"),
    ),
    "collective": (
        "collective-mismatch",
        region("dtopt.barrier in @g"),
        "dtopt.all_reduce sum %f32 in @g : tensor<4xf32>",
    ),
    # Each of these can be right.
    "right-after-opaque": (
        "unproven",
        opaque(send("f32")) + send("f16"),
        region(recv("f32")) + recv("f16"),
    ),
    "right-after-region": ("unproven", region(send("f32")) + send("f16"), recv("f16")),
    "right-after-any-peer": (
        "unproven",
        SOMEWHERE + send("f32", "%p") + send("f16"),
        recv("f32") + recv("f16"),
    ),
}


def spell(*bodies):
    head = "dtopt.mesh [pp = 2] dtopt.group @g axes [pp] dtopt.group @other axes [pp]\n"
    return head + "\n".join(
        f"""func.func @f{stage}(%f32: tensor<4xf32>, %f16: tensor<4xf16>,
          %n: index {{dtopt.uniform = "n"}}) attributes {{dtopt.ranks = #dtopt.ranks<pp = {stage}>}} {{
        %0 = arith.constant 0 : index %1 = arith.constant 1 : index
        %square = arith.muli %n, %n : index {body} return }}"""
        for stage, body in enumerate(bodies)
    )


@pytest.mark.parametrize(("expected", "first", "second"), CASES.values(), ids=CASES)
def test_verdict(expected, first, second):
    done = subprocess.run(
        [
            "dtopt-opt",
            "--allow-unregistered-dialect",
            "--dtopt-verify-comm=allow-unproven",
        ],
        input=spell(first, second),
        capture_output=True,
        text=True,
        check=False,
    )
    rules = re.findall(r"(?:error|warning): \[(.*?)\]", done.stderr)
    assert rules == [expected], done.stderr
    assert done.returncode == (expected != "unproven")
