// Two replicas with an entry each. The planner cuts @wide, and keeps the slices
// of @sliced where they are.
dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @pair axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @first {sync = @pair}
dtopt.color @dense {sync = @dp}
dtopt.color @parallel {sync = @dp}
dtopt.muon @muon
dtopt.muon @coarse {iteration_type = bf16}
dtopt.param @early : tensor<1x4xf32> {optimizer = @muon, color = @first}
dtopt.param @wide : tensor<1024x4096xf32> {optimizer = @muon, color = @dense}
dtopt.param @blocks : tensor<8x4xf32> {optimizer = @coarse, color = @dense, split = [4]}
dtopt.param @sliced : tensor<256x128xf32> {optimizer = @muon, color = @parallel, slice_of = @tp}
dtopt.param @beside : tensor<8x4xf32> {optimizer = @coarse, color = @parallel}

func.func @one(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  return
}

func.func @other(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  return
}
