# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Hyperball on the AdamW inside Paddle's Muon.

That adds epsilon to a root with no bias correction, so it is not the library's option.
"""

import functools

from dtopt.ir.rule import Rule

_TEXT = """
!T = !dtopt.tensor<rows, columns>
dtopt.rule @paddle_adamh(%w: !T, %g: !T, %lr: f64, %t: f64) {
  %beta1 = dtopt.setting "beta1" = 0.9 below 1.0
  %beta2 = dtopt.setting "beta2" = 0.95 below 1.0
  %eps = dtopt.setting "eps" = 1.0e-9
  %m = dtopt.state "exp_avg" : !T
  %v = dtopt.state "exp_avg_sq" : !T
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %tiny = arith.constant 1.0e-12 : f64
  %rest1 = arith.subf %one, %beta1 : f64
  %rest2 = arith.subf %one, %beta2 : f64
  %m1 = dtopt.map (%old = %m, %x = %g) : !T, !T {
    %kept = arith.mulf %old, %beta1 : f64
    %added = arith.mulf %x, %rest1 : f64
    %new = arith.addf %kept, %added : f64
    dtopt.yield %new : f64
  }
  %v1 = dtopt.map (%old = %v, %x = %g) : !T, !T {
    %kept = arith.mulf %old, %beta2 : f64
    %square = arith.mulf %x, %x : f64
    %added = arith.mulf %square, %rest2 : f64
    %new = arith.addf %kept, %added : f64
    dtopt.yield %new : f64
  }
  %root = dtopt.map math.sqrt(%v1) : !T
  %spread = dtopt.map arith.addf(%root, %eps) : !T, f64
  %d = dtopt.map arith.divf(%m1, %spread) : !T, !T

  // The norm after the step follows from these three, so one stage gives all.
  %radius = dtopt.aggregate norm %w : !T
  %length = dtopt.aggregate norm %d : !T
  %products = dtopt.map arith.mulf(%w, %d) : !T, !T
  %along = dtopt.aggregate sum %products : !T
  %moved = arith.mulf %lr, %radius : f64
  %padded = arith.addf %length, %tiny : f64
  %size = arith.divf %moved, %padded : f64
  %length2 = arith.mulf %length, %length : f64
  %radius2 = arith.mulf %radius, %radius : f64
  %gained = arith.mulf %size, %length2 : f64
  %lost = arith.addf %along, %along : f64
  %net = arith.subf %gained, %lost : f64
  %change = arith.mulf %size, %net : f64
  %sum = arith.addf %radius2, %change : f64
  %after2 = arith.maximumf %sum, %zero : f64
  %after = math.sqrt %after2 : f64
  %divisor = arith.addf %after, %tiny : f64
  %shrink = arith.divf %radius, %divisor : f64
  %step = dtopt.map arith.mulf(%d, %size) : !T, f64
  %trial = dtopt.map arith.subf(%w, %step) : !T, !T
  %w1 = dtopt.map arith.mulf(%trial, %shrink) : !T, f64
  dtopt.apply %w1, %m1, %v1 : !T, !T, !T
}
"""


@functools.cache
def adam_hyperball() -> Rule:
    return Rule.parse(_TEXT)
