// RUN: split-file %s %t
// RUN: not %run %t/prototype.mlir 2>&1 | FileCheck %s --check-prefix=PROTOTYPE
// RUN: not %run %t/hook.mlir 2>&1 | FileCheck %s --check-prefix=HOOK
// RUN: not %run %t/rounding.mlir 2>&1 | FileCheck %s --check-prefix=ROUNDING

// PROTOTYPE: error: [bad-type] the C library's tanh has another type
// HOOK: error: [bad-symbol] @log has no body
// ROUNDING: error: [unsupported-on-target] there is no code for this form of arith.truncf

//--- prototype.mlir
dtopt.mesh [dp = 1]
func.func private @tanh(f32) -> f32
func.func @f(%x: f32) -> f32 attributes {dtopt.ranks = #dtopt.ranks<>} {
  %y = func.call @tanh(%x) : (f32) -> f32
  return %y : f32
}

//--- hook.mlir
dtopt.mesh [dp = 1]
func.func private @log(tensor<4xf32>)
func.func @f(%x: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  func.call @log(%x) : (tensor<4xf32>) -> ()
  return
}

//--- rounding.mlir
dtopt.mesh [dp = 1]
func.func @f(%x: f32) -> f16 attributes {dtopt.ranks = #dtopt.ranks<>} {
  %y = arith.truncf %x toward_zero : f32 to f16
  return %y : f16
}
