module attributes {dtopt.version = 1 : i64} {
  dtopt.mesh [pp = 2, dp = 2, "t p" = 2] {devices = [3, 2, 1, 0], ranks_per_node = 4 : i64}
  dtopt.group @pipe axes [pp]
  dtopt.group @dp axes [dp]
  dtopt.group @tp axes ["t p"]
  dtopt.group @alone axes []
  dtopt.group @ends axes [pp, dp] where #dtopt.ranks<pp = [0, 1], "t p" = 0>
  dtopt.group @pairs ranks [[1, 3], [2, 0]]
  dtopt.color @dense {divisor = 8 : i64, shard = @alone, sync = @dp}
  dtopt.sgd @sgd {momentum = 9.000000e-01 : f64, nesterov = true, weight_decay = 0 : i64}
  dtopt.adamw @adam {beta1 = 8.000000e-01 : f64, beta2 = 0.94999999999999996 : f64, eps = 1.000000e-03 : f64, weight_decay = 1.000000e-01 : f64}
  dtopt.muon @muon {coefficients = "quintic", eps = 1.000000e-03 : f64, extra_scale = 2.000000e-01 : f64, input_major = true, iteration_type = bf16, momentum = 9.000000e-01 : f64, nesterov = false, scale = "spectral", steps = 6 : i64, weight_decay = 1.000000e-02 : f64}
  dtopt.muon @listed {coefficients = [[2, -1.500000e+00, 5.000000e-01]]}
  dtopt.param @qkv : tensor<6x12xbf16> {color = @dense, grad_type = bf16, master = false, optimizer = @muon, slice_dim = 1 : i64, slice_of = @tp, split = [8, 4], split_dim = 1 : i64, split_join = true}
  dtopt.param @head.bias : tensor<4xf32> {optimizer = @adam, ranks = #dtopt.ranks<pp = 1>}
  dtopt.param @frozen : tensor<f64> {device = 0 : i64}
  func.func @communicate(%arg0: tensor<8xf32>, %arg1: index {dtopt.uniform = "root"}) -> tensor<8xf32> attributes {dtopt.program = "talk", dtopt.ranks = #dtopt.ranks<>} {
    %0 = dtopt.rank in @pipe
    %1 = dtopt.all_reduce sum %arg0 in @dp {label = "loss"} : tensor<8xf32>
    %2 = dtopt.reduce prod %1 to 0 in @dp : tensor<8xf32>
    %3 = dtopt.broadcast %2 from %arg1 in @dp : tensor<8xf32>
    %4 = dtopt.reduce_scatter mean %3 in @dp : tensor<8xf32> -> tensor<4xf32>
    %5 = dtopt.all_gather %4 in @dp : tensor<4xf32> -> tensor<8xf32>
    %6 = dtopt.all_to_all %5 in @dp : tensor<8xf32>
    %7 = dtopt.start {
      dtopt.send %6 to %0 in @pipe : tensor<8xf32>
      %10 = dtopt.recv from %0 in @pipe : tensor<8xf32>
      %11 = dtopt.all_reduce min %6 in @tp : tensor<8xf32>
      %12 = dtopt.all_reduce max %6 in @tp : tensor<8xf32>
      dtopt.yield %10, %12 : tensor<8xf32>, tensor<8xf32>
    } : !dtopt.future<tensor<8xf32>, tensor<8xf32>>
    %8 = dtopt.start {
      dtopt.barrier in @dp
    } : !dtopt.future<>
    dtopt.wait %8 : !dtopt.future<>
    %9:2 = dtopt.wait %7 : !dtopt.future<tensor<8xf32>, tensor<8xf32>>
    return %9#0 : tensor<8xf32>
  }
  func.func @measure() -> f32 attributes {dtopt.grads_out = "synced", dtopt.ranks = #dtopt.ranks<>} {
    %0 = dtopt.read @qkv : tensor<6x12xbf16>
    dtopt.accumulate @qkv, %0 : tensor<6x12xbf16>
    dtopt.sync_grads
    %1 = dtopt.grad_norm of [@dense] : f32
    return %1 : f32
  }
  func.func @update(%arg0: tensor<1xf64> {dtopt.uniform = "lr"}, %arg1: f32 {dtopt.uniform = "clip"}) attributes {dtopt.grads_in = "synced", dtopt.program = "update", dtopt.ranks = #dtopt.ranks<>} {
    dtopt.scale_grads %arg1 of [@qkv, @dense] : f32
    dtopt.step @muon lr %arg0 : tensor<1xf64>
    dtopt.zero_grads of [@qkv]
    return
  }
  func.func @uneven(%arg0: tensor<?xf32>, %arg1: index) attributes {dtopt.program = "uneven", dtopt.ranks = #dtopt.ranks<>} {
    %0 = dtopt.rank in @pipe
    %1 = dtopt.start {
      dtopt.send %arg0 to %0 in @pipe : tensor<?xf32>
      %2 = dtopt.recv from %0 in @pipe sizes [%arg1] : tensor<?xf32>
    } : !dtopt.future<>
    dtopt.wait %1 : !dtopt.future<>
    return
  }
}

