// RUN: %exactly %s

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-symbol] @tp names no dtopt.group}}
  dtopt.barrier in @tp
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[unknown-attribute] dtopt.barrier has no attribute 'lable'; did you mean 'label'?}}
  dtopt.barrier in @dp {lable = "a"}
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: f32) {
  // expected-error @below {{[bad-type] input must be a ranked tensor or memref, not f32}}
  dtopt.send %x to 0 in @dp : f32
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xi32>) {
  // expected-error @below {{[bad-type] mean needs floats}}
  %y = dtopt.all_reduce mean %x in @dp : tensor<4xi32>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{may differ only in dimension 0}}
  %y = dtopt.all_gather %x in @dp : tensor<4xf32> -> tensor<8xf16>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<f32>) {
  // expected-error @below {{[bad-type] dtopt.all_to_all works on dimension 0}}
  %y = dtopt.all_to_all %x in @dp : tensor<f32>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  %pending = dtopt.start {
  // expected-error @below {{[bad-batch] a batch holds only communication ops}}
    %y = arith.addf %x, %x : tensor<4xf32>
  } : !dtopt.future<>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  %pending = dtopt.start {
    %y = dtopt.recv from 0 in @dp : tensor<4xf32>
  // expected-error @below {{[bad-batch] this op uses a result of its own batch}}
    dtopt.send %y to 1 in @dp : tensor<4xf32>
  } : !dtopt.future<>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-type] the batch does not yield what}}
  %pending = dtopt.start {
    dtopt.barrier in @dp
  } : !dtopt.future<tensor<4xf32>>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-type] @w is a tensor<4xf32>, not a tensor<4xf16>}}
  %w = dtopt.read @w : tensor<4xf16>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @below {{[bad-type] a gradient of @w needs}}
  dtopt.accumulate @w, %x : tensor<2x2xf32>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.param @w : tensor<4xf32>
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-symbol] @w is frozen}}
  dtopt.accumulate @w, %x : tensor<4xf32>
  return
}

// -----

dtopt.mesh [dp = 2]
// expected-note @below {{it is this dtopt.sgd}}
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-symbol] @sgd names no parameter or color}}
  dtopt.sync_grads of [@sgd]
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-symbol] 3 : i64 names no parameter or color}}
  dtopt.zero_grads of [3]
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-type] rates must be a float or a tensor of one float}}
  dtopt.step @sgd lr %x : tensor<4xf32>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-type] norm must be f16, bf16, f32 or f64, not i32}}
  %norm = dtopt.grad_norm : i32
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{[bad-type] result must be a ranked tensor or memref, not tensor<*xf32>}}
  %y = dtopt.all_gather %x in @dp : tensor<4xf32> -> tensor<*xf32>
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
func.func @f() {
  // expected-error @below {{[bad-attribute] label must be a string, not 7 : i64}}
  "dtopt.barrier"() {group = @dp, label = 7} : () -> ()
  return
}
