// RUN: %exactly %s

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] shard_dims and shard_counts need sharded_over}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, shard_dims = [0]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] shard_dims must list the dimensions of tensor<4xf32> to cut}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [1]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] shard_dims must list the dimensions}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] give either sharded_over with the whole shape, or slice_of}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0], slice_of = @tp}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] shard_counts needs an entry for each of shard_dims}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0], shard_counts = [2, 1]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] shard_counts makes 3 shards, but @tp has 2 members}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0], shard_counts = [3]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] @tp has no axis for each of shard_dims}}
dtopt.param @w : tensor<4x4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0, 1]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-shard] with state_type = bf16 or rescale, at most 2 dimensions}}
dtopt.param @w : tensor<4x4x4x4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [1, 2, 3], shard_counts = [2, 1, 1], state_type = bf16}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{are replicas of @w, but hold different shards of it}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, sharded_over = @tp, shard_dims = [0]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
dtopt.group @turned ranks [[0, 2], [3, 1]]
dtopt.group @alone axes []
dtopt.color @d {sync = @turned, shard = @alone}
// expected-error @below {{hold shards of @w, so they need matching places in @turned}}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @d, sharded_over = @tp, shard_dims = [0]}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
// expected-error @below {{[bad-color] gradients in the host's storage are not summed}}
dtopt.color @h {sync = @dp, host_storage = true}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0]}
func.func @f(%g: tensor<2xf32>) {
  // expected-error @below {{[bad-type] a rank's shard of @w is a tensor<2xf32>, not a tensor<4xf32>}}
  %w = dtopt.read @w : tensor<4xf32>
  return
}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
dtopt.param @w : tensor<3xf32> {optimizer = @sgd, color = @c, sharded_over = @tp, shard_dims = [0]}
func.func @f(%g: tensor<2xf32>) {
  // expected-error @below {{[bad-shard] the shards of @w differ in shape}}
  dtopt.accumulate @w, %g : tensor<2xf32>
  return
}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.color @c {sync = @dp}
dtopt.sgd @sgd
dtopt.group @alone axes []
dtopt.color @h {sync = @dp, shard = @alone, reduced = true, host_storage = true}
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @h, sharded_over = @tp, shard_dims = [0]}
func.func @f(%g: tensor<2xf32>) {
  // expected-error @below {{[bad-color] the gradient of @w is in the host's storage}}
  dtopt.accumulate @w, %g : tensor<2xf32>
  return
}
