// A clipped Muon + AdamW step that is skipped on overflow.

dtopt.mesh [dp = 2] {devices = [5, 3]}
dtopt.muon @muon {steps = 1}
dtopt.adamw @adam
dtopt.param @experts : tensor<4x32x64xbf16> {optimizer = @muon}
dtopt.param @odd : tensor<9x7xbf16> {optimizer = @muon}
dtopt.param @a : tensor<16384xbf16> {optimizer = @adam, grad_type = bf16}
dtopt.param @b : tensor<16384xbf16> {optimizer = @adam, grad_type = bf16}

func.func @update(%lr: f32 {dtopt.uniform = "lr"}) -> f32 attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    %one = arith.constant 1.0 : f32
    %bound = arith.maximumf %norm, %one : f32
    %clip = arith.divf %one, %bound : f32
    dtopt.scale_grads %clip : f32
    dtopt.step @muon lr %lr : f32
    dtopt.step @adam lr %lr : f32
  }
  dtopt.zero_grads
  return %norm : f32
}
