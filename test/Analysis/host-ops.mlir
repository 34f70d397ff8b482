// RUN: dtopt-test-host-opt %s --split-input-file --verify-diagnostics \
// RUN:   --dtopt-pipeline=target=xpu-legacy | FileCheck %s

// A host's op meets dtopt's, and is legalized and lowered like it.
// CHECK-LABEL: func.func @theirs
// CHECK: linalg.map { arith.extf }
// CHECK: call @dtopt_rt_batch_wait
// CHECK-NOT: host.psum
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @theirs(%x: tensor<4xbf16>) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  %sum = "host.psum"(%x) {over = @dp} : (tensor<4xbf16>) -> tensor<4xbf16>
  return
}
func.func @ours(%x: tensor<4xbf16>) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  %sum = dtopt.all_reduce sum %x in @dp : tensor<4xbf16>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @theirs(%x: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  // expected-error @below {{[collective-mismatch] rank 0 (dp = 0) runs psum sum in @dp, but it is matched with all_reduce max}}
  // expected-note @below {{collectives are matched by order}}
  %sum = "host.psum"(%x) {over = @dp} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
func.func @ours(%x: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  // expected-note @below {{runs all_reduce max here}}
  %max = dtopt.all_reduce max %x in @dp : tensor<4xf32>
  return
}
