dtopt.mesh [dp = 2]
dtopt.muon @muon
dtopt.adamw @adam
dtopt.param @matrices : tensor<3x8x16xbf16> {optimizer = @muon}
dtopt.param @vector : tensor<5001xbf16> {optimizer = @adam}

func.func @update(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  dtopt.step @adam lr %lr : f32
  dtopt.zero_grads
  return
}
