// Every program takes a size and a root, and gives a number.
dtopt.mesh [dp = 3]
dtopt.group @dp axes [dp]
dtopt.group @pair ranks [[0, 1]]
dtopt.muon @muon
dtopt.adamw @adam
dtopt.param @matrix : tensor<4x4xf32> {optimizer = @muon}
dtopt.param @vector : tensor<200xf32> {optimizer = @adam}

func.func private @update(%lr: f32) {
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  dtopt.step @muon lr %lr : f32
  dtopt.step @adam lr %lr : f32
  return
}

func.func @main(%size: index, %root: index {dtopt.uniform = "root"}) -> i64
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %one = arith.constant 1 : i64
  %ones = tensor.splat %one[%size] : tensor<?xi64>
  %last = tensor.generate %size {
  ^bb0(%at: index):
    %element = tensor.extract %ones[%at] : tensor<?xi64>
    %place = arith.index_cast %at : index to i64
    %sum = arith.addi %element, %place : i64
    tensor.yield %sum : i64
  } : tensor<?xi64>
  %lr = arith.constant 0.1 : f32
  func.call @update(%lr) : (f32) -> ()
  %result = tensor.extract %last[%root] : tensor<?xi64>
  return %result : i64
}

// It communicates just as @main does.
func.func @twin(%size: index, %root: index) -> i64
    attributes {dtopt.program = "twin", dtopt.ranks = #dtopt.ranks<>} {
  %lr = arith.constant 0.2 : f32
  func.call @update(%lr) : (f32) -> ()
  %zero = arith.constant 0 : i64
  return %zero : i64
}

// It shares no group with @main.
func.func @in_pair(%size: index, %root: index) -> i64
    attributes {dtopt.program = "pair", dtopt.ranks = #dtopt.ranks<dp = [0, 1]>} {
  dtopt.barrier in @pair
  %zero = arith.constant 0 : i64
  return %zero : i64
}

// Rank 0 waits for rank 2, which waits for rank 1.
func.func @relay_last(%size: index, %root: index) -> i64
    attributes {dtopt.program = "relay", dtopt.ranks = #dtopt.ranks<dp = [0]>} {
  %x = dtopt.recv from 2 in @dp : tensor<2xf32>
  %zero = arith.constant 0 : i64
  return %zero : i64
}
func.func @relay_first(%size: index, %root: index) -> i64
    attributes {dtopt.program = "relay", dtopt.ranks = #dtopt.ranks<dp = [1]>} {
  %x = arith.constant dense<1.0> : tensor<2xf32>
  dtopt.send %x to 2 in @dp : tensor<2xf32>
  %zero = arith.constant 0 : i64
  return %zero : i64
}
func.func @relay_middle(%size: index, %root: index) -> i64
    attributes {dtopt.program = "relay", dtopt.ranks = #dtopt.ranks<dp = [2]>} {
  %x = dtopt.recv from 1 in @dp : tensor<2xf32>
  dtopt.send %x to 0 in @dp : tensor<2xf32>
  %zero = arith.constant 0 : i64
  return %zero : i64
}

// Its promise is false unless all ranks have an even size, or all an odd one.
func.func @branch(%size: index, %root: index) -> i64
    attributes {dtopt.program = "branch", dtopt.ranks = #dtopt.ranks<>} {
  %is_odd = arith.index_cast %size {dtopt.uniform} : index to i1
  scf.if %is_odd {
    %x = arith.constant dense<1> : tensor<8xi32>
    %y = dtopt.all_reduce sum %x in @dp : tensor<8xi32>
  } else {
    %x = arith.constant dense<1.0> : tensor<8xf32>
    %y = dtopt.all_reduce sum %x in @dp : tensor<8xf32>
  }
  %zero = arith.constant 0 : i64
  return %zero : i64
}
