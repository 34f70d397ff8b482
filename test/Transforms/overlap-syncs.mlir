// RUN: dtopt-opt %s --dtopt-pipeline='until=planned target=cuda comm-buffer-mb=0' | FileCheck %s
// RUN: dtopt-opt %s --dtopt-pipeline='until=planned comm-buffer-mb=0' | FileCheck %s --check-prefix=CPU

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.sgd @sgd
dtopt.param @a : tensor<4xf32> {optimizer = @sgd}
dtopt.param @b : tensor<4xf32> {optimizer = @sgd}
dtopt.param @c : tensor<4xf32> {optimizer = @sgd}

func.func private @backward_of_b(%g: tensor<4xf32>) {
  dtopt.accumulate @b, %g : tensor<4xf32>
  return
}

// CHECK-LABEL: @backward(
// CHECK: accumulate @c
// CHECK-NEXT: expansion "sync_grads"
// CHECK-NEXT: reduce_bucket @bucket0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: call @backward_of_b
// CHECK-NEXT: reduce_bucket @bucket1
// CHECK-NEXT: accumulate @a
// CHECK-NEXT: reduce_bucket @bucket2
// CHECK-NEXT: expansion "step"
// CHECK-NEXT: wait_bucket @bucket0
// CPU-LABEL: @backward(
// CPU: accumulate @a
// CPU-NEXT: expansion "sync_grads"
func.func @backward(%g: tensor<4xf32>, %lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "a"} {
  dtopt.accumulate @c, %g : tensor<4xf32>
  %h = arith.mulf %g, %g : tensor<4xf32>
  func.call @backward_of_b(%h) : (tensor<4xf32>) -> ()
  dtopt.accumulate @a, %h : tensor<4xf32>
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}

// A sum passes no communication.
// CHECK-LABEL: @in_order(
// CHECK: dtopt.barrier
// CHECK-NEXT: expansion "sync_grads"
// CHECK-NEXT: reduce_bucket @bucket0
// CHECK-NEXT: accumulate @b
// CHECK-NEXT: reduce_bucket @bucket1
// CHECK-NEXT: accumulate @a
func.func @in_order(%g: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "b"} {
  dtopt.accumulate @c, %g : tensor<4xf32>
  dtopt.barrier in @dp
  dtopt.accumulate @b, %g : tensor<4xf32>
  dtopt.accumulate @a, %g : tensor<4xf32>
  dtopt.sync_grads
  return
}
