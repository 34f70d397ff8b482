// DEFINE: %{plan} = dtopt-opt %s --split-input-file --dtopt-insert-lr-casts --dtopt-partition-params
// RUN: %{plan} --dtopt-place-devices=target=cuda --dtopt-fuse-grad-buffers \
// RUN:   --dtopt-predicate-steps --dtopt-predicate-steps --dtopt-audit | FileCheck %s
// RUN: %{plan} --dtopt-place-devices --dtopt-fuse-grad-buffers --dtopt-predicate-steps \
// RUN:   | not grep 'update_bucket .* if '

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}

func.func private @step(%lr: f32) {
  dtopt.step @sgd lr %lr : f32
  return
}

// CHECK-LABEL: func.func @nested
// CHECK-NOT: scf.if
// CHECK: %[[FINITE:.*]] = math.isfinite
// CHECK: %[[LARGE:.*]] = arith.cmpf
// CHECK: %[[BOTH:.*]] = arith.andi %[[FINITE]], %[[LARGE]]
// CHECK: %[[FACTOR:.*]] = arith.select %[[BOTH]], %arg0
// CHECK: dtopt.scale_bucket @bucket0 by %[[FACTOR]]
// CHECK: dtopt.update_bucket @bucket0 if %[[FINITE]] lr %arg0
// CHECK-NEXT: dtopt.publish_bucket
// CHECK-NEXT: return
func.func @nested(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    %large = arith.cmpf ogt, %norm, %lr : f32
    scf.if %large {
      dtopt.scale_grads %lr : f32
    }
    func.call @step(%lr) : (f32) -> ()
  }
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}

// The host knows its own flag, and can save the work.
// CHECK-LABEL: func.func @flagged
// CHECK: scf.if %arg0
func.func @flagged(%steps: i1 {dtopt.uniform = "steps"}, %lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  scf.if %steps {
    dtopt.step @sgd lr %lr : f32
  }
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @alone axes []
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}

// Rank 1's branch has to stay, so rank 0 must not publish on every path.
// CHECK-LABEL: func.func @first
// CHECK: scf.if
// CHECK-NEXT: dtopt.expansion "step" of [@sgd] with
// CHECK-NEXT: dtopt.wait_bucket
// CHECK-NEXT: dtopt.update_bucket @bucket0 lr
func.func @first(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  dtopt.sync_grads
  %finite = math.isfinite %lr : f32
  scf.if %finite {
    dtopt.step @sgd lr %lr : f32
  }
  return
}

func.func @second(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  dtopt.sync_grads
  %finite = math.isfinite %lr : f32
  scf.if %finite {
    dtopt.step @sgd lr %lr : f32
    dtopt.barrier in @alone
  }
  return
}
