dtopt.mesh [dp = 2]
dtopt.muon @muon
dtopt.sgd @sgd {momentum = 0.9}
dtopt.param @up : tensor<256x64xf32> {optimizer = @muon}
dtopt.param @down : tensor<64x256xf32> {optimizer = @muon}
dtopt.param @bias : tensor<100xbf16> {optimizer = @sgd}

func.func @update(%g: tensor<100xf32>, %lr: f64 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.accumulate @bias, %g : tensor<100xf32>
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    dtopt.step @muon lr %lr : f64
    dtopt.step @sgd lr %lr : f64
  }
  dtopt.zero_grads
  return
}
