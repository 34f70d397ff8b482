dtopt.mesh [dp = 2]
dtopt.adamw @adam
dtopt.param @weight : tensor<8xf32> {optimizer = @adam}
func.func @update(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f32
  return
}
