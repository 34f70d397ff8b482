"""Ops of math that upstream cannot put into a GPU kernel."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}

import numpy as np
from sharded import Job, Param
from written_rules import Written

SOURCE = """dtopt.rule @r(%w: !T, %g: !T, %lr: f64, %t: f64) {
  %count = arith.fptosi %t : f64 to i32
  %three = arith.constant 3 : i32
  %cube = math.ipowi %count, %three : i32
  %divisor = arith.sitofp %cube : i32 to f64
  %rate = arith.divf %lr, %divisor : f64
  %new = dtopt.map (%a = %w, %b = %g) : !T, !T {
    %sin, %cos = math.sincos %b : f64
    %power = math.fpowi %cos, %count : f64, i32
    %direction = arith.addf %sin, %power : f64
    %step = arith.mulf %direction, %rate : f64
    %next = arith.subf %a, %step : f64
    dtopt.yield %next : f64
  }
  dtopt.apply %new : !T
}"""


def update(w, g, state, lr, t):
    return w - lr / t**3 * (np.sin(g) + np.cos(g) ** t)


def test_sincos_and_powers():
    Job({"dp": 1}, {"r": Written(SOURCE, update)}, {"w": Param((9, 31), "r")}).check()
