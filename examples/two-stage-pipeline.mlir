// A two-layer network, one layer on each of two pipeline stages, learns to fit
// one batch. Muon trains the first layer and AdamW the second. The result on
// rank 1 is the loss.
//
//   dtopt-run examples/two-stage-pipeline.mlir --steps 300 --set lr=0.01

dtopt.mesh [pp = 2]
dtopt.group @pipe axes [pp]
dtopt.muon @muon
dtopt.adamw @adam
dtopt.param @w1 : tensor<32x64xf32> {optimizer = @muon, ranks = #dtopt.ranks<pp = 0>}
dtopt.param @w2 : tensor<64x8xf32> {optimizer = @adam, ranks = #dtopt.ranks<pp = 1>}

#lhs_transposed = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>,
                   affine_map<(m, n, k) -> (m, n)>]
#rhs_transposed = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                   affine_map<(m, n, k) -> (m, n)>]

func.func @first(%x: tensor<16x32xf32>, %lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  // Forward: h = tanh(x w1).
  %w1 = dtopt.read @w1 : tensor<32x64xf32>
  %no_z = arith.constant dense<0.0> : tensor<16x64xf32>
  %z = linalg.matmul ins(%x, %w1 : tensor<16x32xf32>, tensor<32x64xf32>)
      outs(%no_z : tensor<16x64xf32>) -> tensor<16x64xf32>
  %h = math.tanh %z : tensor<16x64xf32>
  dtopt.send %h to 1 in @pipe {label = "activation"} : tensor<16x64xf32>

  // Backward.
  %dh = dtopt.recv from 1 in @pipe {label = "gradient"} : tensor<16x64xf32>
  %ones = arith.constant dense<1.0> : tensor<16x64xf32>
  %squares = arith.mulf %h, %h : tensor<16x64xf32>
  %slope = arith.subf %ones, %squares : tensor<16x64xf32>
  %dz = arith.mulf %dh, %slope : tensor<16x64xf32>
  %no_dw1 = arith.constant dense<0.0> : tensor<32x64xf32>
  %dw1 = linalg.matmul indexing_maps = #lhs_transposed
      ins(%x, %dz : tensor<16x32xf32>, tensor<16x64xf32>)
      outs(%no_dw1 : tensor<32x64xf32>) -> tensor<32x64xf32>
  dtopt.accumulate @w1, %dw1 : tensor<32x64xf32>
  func.call @update(%lr) : (f32) -> ()
  return
}

func.func @last(%target: tensor<16x8xf32>, %lr: f32 {dtopt.uniform = "lr"}) -> f32
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // Forward: the loss is the sum of (h w2 - target)².
  %h = dtopt.recv from 0 in @pipe {label = "activation"} : tensor<16x64xf32>
  %w2 = dtopt.read @w2 : tensor<64x8xf32>
  %no_y = arith.constant dense<0.0> : tensor<16x8xf32>
  %y = linalg.matmul ins(%h, %w2 : tensor<16x64xf32>, tensor<64x8xf32>)
      outs(%no_y : tensor<16x8xf32>) -> tensor<16x8xf32>
  %error = arith.subf %y, %target : tensor<16x8xf32>
  %squares = arith.mulf %error, %error : tensor<16x8xf32>
  %no_loss = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%squares : tensor<16x8xf32>)
      outs(%no_loss : tensor<f32>) dimensions = [0, 1]
  %loss = tensor.extract %sum[] : tensor<f32>

  // Backward. The first stage's gradient is sent while this one's is computed.
  %dy = arith.addf %error, %error : tensor<16x8xf32>
  %no_dh = arith.constant dense<0.0> : tensor<16x64xf32>
  %dh = linalg.matmul indexing_maps = #rhs_transposed
      ins(%dy, %w2 : tensor<16x8xf32>, tensor<64x8xf32>)
      outs(%no_dh : tensor<16x64xf32>) -> tensor<16x64xf32>
  %sending = dtopt.start {
    dtopt.send %dh to 0 in @pipe {label = "gradient"} : tensor<16x64xf32>
  } : !dtopt.future<>
  %no_dw2 = arith.constant dense<0.0> : tensor<64x8xf32>
  %dw2 = linalg.matmul indexing_maps = #lhs_transposed
      ins(%h, %dy : tensor<16x64xf32>, tensor<16x8xf32>)
      outs(%no_dw2 : tensor<64x8xf32>) -> tensor<64x8xf32>
  dtopt.accumulate @w2, %dw2 : tensor<64x8xf32>
  dtopt.wait %sending : !dtopt.future<>
  func.call @update(%lr) : (f32) -> ()
  return %loss : f32
}

// Clips the gradients of both stages to a joint norm of 1, and skips the step
// if they have overflowed.
func.func private @update(%lr: f32) {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    %one = arith.constant 1.0 : f32
    %bound = arith.maximumf %norm, %one : f32
    %clip = arith.divf %one, %bound : f32
    dtopt.scale_grads %clip : f32
    dtopt.step @muon lr %lr : f32
    dtopt.step @adam lr %lr : f32
  }
  dtopt.zero_grads
  return
}
