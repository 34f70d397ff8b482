// Two replicas with an entry each, so that an edit can reach only one.
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.group @pair axes [dp]
dtopt.color @dense {sync = @dp}
dtopt.color @sparse {sync = @pair}
dtopt.sgd @sgd
dtopt.param @a : tensor<64xf32> {optimizer = @sgd, color = @dense}
dtopt.param @b : tensor<64xf32> {optimizer = @sgd, color = @dense}
dtopt.param @c : tensor<64xf32> {optimizer = @sgd, color = @dense}
dtopt.param @d : tensor<64xf32> {optimizer = @sgd, color = @dense}
dtopt.param @other : tensor<64xf32> {optimizer = @sgd, color = @sparse}

func.func @first(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  dtopt.sync_grads
  dtopt.barrier in @pair
  dtopt.step @sgd lr %lr : f32
  return
}

func.func @second(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  dtopt.sync_grads
  dtopt.barrier in @pair
  dtopt.step @sgd lr %lr : f32
  return
}
