// RUN: dtopt-opt %s --dtopt-partition-params --dtopt-place-devices=target=cuda \
// RUN:   --dtopt-fuse-grad-buffers --dtopt-predicate-steps | FileCheck %s

// Nothing runs a branch outside all functions, so it is left for the verifier to refuse.
// CHECK: scf.if
// CHECK: dtopt.zero_bucket
dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}
%loss = arith.constant 1.0 : f32
%finite = math.isfinite %loss : f32
scf.if %finite {
  dtopt.zero_grads
} else {
  dtopt.zero_grads
}
