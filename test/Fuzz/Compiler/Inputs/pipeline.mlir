dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pipe axes [pp]
dtopt.group @dp axes [dp]
dtopt.color @stage {sync = @dp}
dtopt.sgd @sgd {momentum = 0.9}
dtopt.param @w : tensor<4x2xf32> {optimizer = @sgd, color = @stage, ranks = #dtopt.ranks<pp = 1>}
func.func @first(%x: tensor<4x2xf32>, %n: index) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %y = dtopt.all_gather %x in @dp : tensor<4x2xf32> -> tensor<8x2xf32>
  %z = dtopt.reduce_scatter mean %y in @dp : tensor<8x2xf32> -> tensor<4x2xf32>
  dtopt.send %z to 1 in @pipe {label = "activations"} : tensor<4x2xf32>
  %tokens = tensor.empty(%n) : tensor<?xi8>
  dtopt.send %tokens to 1 in @pipe : tensor<?xi8>
  return
}
func.func @last(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %batch = dtopt.start {
    %in = dtopt.recv from 0 in @pipe : tensor<4x2xf32>
    dtopt.yield %in : tensor<4x2xf32>
  } : !dtopt.future<tensor<4x2xf32>>
  %x = dtopt.wait %batch : !dtopt.future<tensor<4x2xf32>>
  %tokens = dtopt.recv from 0 in @pipe : tensor<?xi8>
  dtopt.accumulate @w, %x : tensor<4x2xf32>
  dtopt.sync_grads of [@w]
  dtopt.step @sgd lr %lr : f32
  dtopt.zero_grads
  return
}
