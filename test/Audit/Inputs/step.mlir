// Each parameter gets a bucket of its own at comm-buffer-mb=0.
dtopt.mesh [pp = 2, node = 2, gpu = 2, tp = 2]
dtopt.group @dp axes [node, gpu]
dtopt.group @gpus axes [gpu]
dtopt.group @nodes axes [node]
dtopt.group @tp axes [tp]
dtopt.group @pipe axes [pp]
dtopt.color @dense {sync = @dp, shard = @gpus}
dtopt.color @experts {sync = @nodes, divisor = 4}
dtopt.muon @muon
dtopt.adamw @adam
dtopt.sgd @sgd
dtopt.param @a : tensor<100xf32> {optimizer = @adam, color = @dense}
dtopt.param @b : tensor<64xf32> {optimizer = @adam, color = @dense}
dtopt.param @half : tensor<64xbf16> {optimizer = @adam, color = @dense}
dtopt.param @wide : tensor<64xf64> {optimizer = @adam, color = @dense}
dtopt.param @listed : tensor<64xf32> {optimizer = @adam, color = @dense}
dtopt.param @late : tensor<64xf32> {optimizer = @adam, color = @dense, ranks = #dtopt.ranks<pp = 1>}
dtopt.param @plain : tensor<64xf32> {optimizer = @sgd, color = @dense}
dtopt.param @stack : tensor<3x4x4xf32> {optimizer = @muon, color = @dense}
dtopt.param @sliced : tensor<4x8xf32> {optimizer = @muon, color = @dense, slice_of = @tp}
dtopt.param @expert : tensor<64xf32> {optimizer = @adam, color = @experts}
dtopt.param @colorless : tensor<64xf32> {optimizer = @sgd}
dtopt.param @frozen : tensor<64xf32> {color = @dense}

func.func @update(%lr: f64 {dtopt.uniform = "lr"}, %other: f32 {dtopt.uniform = "other"})
    -> (tensor<100xf32>, tensor<64xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm of [@dense] : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    dtopt.scale_grads %norm of [@listed, @experts] : f32
    dtopt.step @muon lr %other : f32
    dtopt.step @adam lr %lr : f64
    dtopt.step @sgd lr %other : f32
  }
  dtopt.zero_grads
  %a = dtopt.read @a : tensor<100xf32>
  %frozen = dtopt.read @frozen : tensor<64xf32>
  return %a, %frozen : tensor<100xf32>, tensor<64xf32>
}
