dtopt.mesh [dp = 4, tp = 2] {ranks_per_node = 4}
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.group @all axes [dp, tp]
dtopt.group @pairs ranks [[0, 2], [4, 6], [1, 3], [5, 7]]
dtopt.color @dense {sync = @all, shard = @dp, divisor = 8.0}
dtopt.color @sliced {sync = @dp, shard = @pairs, divisor = 8.0}
dtopt.muon @muon {steps = 5, coefficients = "quintic"}
dtopt.adamw @adam {beta2 = 0.95}
dtopt.param @wide : tensor<512x2048xbf16> {optimizer = @muon, color = @dense}
dtopt.param @experts : tensor<3x8x12xbf16> {optimizer = @muon, color = @dense}
dtopt.param @qkv : tensor<12x4xbf16> {optimizer = @muon, color = @sliced, split = [2, 1, 1], slice_of = @tp}
dtopt.param @bias : tensor<7xf32> {optimizer = @adam, color = @dense}
dtopt.param @table : tensor<5x3xf16> {ranks = #dtopt.ranks<tp = 0>}
func.func @update(%lr: f64 {dtopt.uniform = "lr"}, %g: tensor<7xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.accumulate @bias, %g : tensor<7xf32>
  %b = dtopt.read @bias : tensor<7xf32>
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    dtopt.scale_grads %norm of [@dense] : f32
    dtopt.step @muon lr %lr : f64
    dtopt.step @adam lr %lr : f64
  }
  dtopt.zero_grads
  return
}
