// The learning rate was given the parameters' type. In f16, a schedule that
// decays below 6e-5 loses digits, and below 3e-8 it is zero.
//
// $ dtopt-opt --dtopt-pipeline lr-in-f16.mlir
// > warning: [lr-precision] the learning rate of @adam comes from a value of type f16, and no later cast restores its digits
// > note: make this f32 or f64, whatever the parameters' type

dtopt.mesh [dp = 2]
dtopt.adamw @adam
dtopt.param @weight : tensor<1024x1024xf16> {optimizer = @adam}

func.func @update(%lr: f16 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f16
  return
}
