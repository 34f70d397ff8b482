module attributes {dtopt.version = 7 : i64} {
  dtopt.mesh [dp = 2]
  dtopt.group @data axes [dp]
  dtopt.color @wrapped {host_gradients = true, reduced = true, sync = @data}
  dtopt.param @weight : tensor<4x8xf8E4M3FN>
  dtopt.param @scale : tensor<4xf8E8M0FNU>
  dtopt.param @packed : tensor<4x4xui8>
  dtopt.param @order : tensor<8xi32>
  func.func @main(%arg0: tensor<2xui32>, %arg1: tensor<2xi16>, %arg2: memref<2xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
    %0 = dtopt.read @weight : tensor<4x8xf8E4M3FN>
    %1 = dtopt.all_reduce mean %0 in @data : tensor<4x8xf8E4M3FN>
    %2 = dtopt.all_reduce max %arg0 in @data : tensor<2xui32>
    %3 = dtopt.all_to_all %arg1 in @data : tensor<2xi16>
    %4 = dtopt.start {
      %6 = dtopt.all_reduce sum %arg2 in @data : memref<2xf32>
      dtopt.yield %6 : memref<2xf32>
    } : !dtopt.future<tensor<2xf32>>
    %5 = dtopt.wait %4 : !dtopt.future<tensor<2xf32>> -> memref<2xf32>
    return
  }
}

