// The step that train.c calls. It clips the gradient, skips the update if that
// has overflowed, and returns the norm.

dtopt.mesh [dp = 2]
dtopt.adamw @adam {weight_decay = 0}
dtopt.param @weight : tensor<1000xf32> {optimizer = @adam}

func.func @update(%lr: f32 {dtopt.uniform = "lr"}) -> f32 attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    %one = arith.constant 1.0 : f32
    %bound = arith.maximumf %norm, %one : f32
    %clip = arith.divf %one, %bound : f32
    dtopt.scale_grads %clip : f32
    dtopt.step @adam lr %lr : f32
  }
  dtopt.zero_grads
  return %norm : f32
}
