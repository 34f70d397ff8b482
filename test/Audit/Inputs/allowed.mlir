// One program is unproven, and the other depends on the order of launches.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.group @h axes [pp]
dtopt.sgd @sgd
dtopt.param @u : tensor<64xf32> {optimizer = @sgd}
dtopt.param @v : tensor<64xf32> {optimizer = @sgd}
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}

func.func @retried(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.program = "retry", dtopt.ranks = #dtopt.ranks<>} {
  "host.retry"() ({
    dtopt.sync_grads
    dtopt.step @sgd lr %lr : f32
    dtopt.zero_grads
    "host.end"() : () -> ()
  }) : () -> ()
  return
}

func.func @a()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %p = dtopt.start {
    dtopt.barrier in @g
  } : !dtopt.future<>
  dtopt.barrier in @h
  dtopt.wait %p : !dtopt.future<>
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %p = dtopt.start {
    dtopt.barrier in @h
  } : !dtopt.future<>
  dtopt.barrier in @g
  dtopt.wait %p : !dtopt.future<>
  return
}
