dtopt.mesh [dp = 1, ep = 2]
dtopt.group @dp axes [dp]
dtopt.color @own {sync = @dp}
dtopt.adamw @adam
dtopt.muon @muon
dtopt.sgd @sgd {momentum = 0.9}
dtopt.param @"norm/gain" : tensor<5xbf16> {optimizer = @adam}
dtopt.param @experts : tensor<2x2x3xf32> {optimizer = @muon, color = @own}
dtopt.param @bias : tensor<3xf64> {optimizer = @sgd}
dtopt.param @frozen : tensor<2xf16>
func.func @update(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f32
  dtopt.step @muon lr %lr : f32
  dtopt.step @sgd lr %lr : f32
  return
}
