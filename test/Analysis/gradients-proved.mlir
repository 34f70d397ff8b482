// RUN: %exactly %s --dtopt-verify-comm

// A hundred independent skips need no case split.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100 : index
  scf.for %i = %c0 to %n step %c1 {
    dtopt.sync_grads
    %norm = dtopt.grad_norm : f32
    %finite = math.isfinite %norm : f32
    scf.if %finite {
      dtopt.step @sgd lr %lr : f32
    }
    dtopt.zero_grads
  }
  return
}

// -----

// The sync and the step are under the same flag.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}, %u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %u {
    dtopt.sync_grads
  }
  scf.if %u {
    dtopt.step @sgd lr %lr : f32
  }
  return
}

// -----

// Before the sync, ranks may differ.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}, %x: tensor<4xf32>, %n: index, %share: f32)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    dtopt.accumulate @w, %x : tensor<4xf32>
    dtopt.scale_grads %share : f32
  }
  dtopt.sync_grads of [@w]
  dtopt.scale_grads %share of [@bias] : f32
  dtopt.step @sgd lr %lr : f32
  return
}
