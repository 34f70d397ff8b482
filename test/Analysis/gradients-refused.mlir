// RUN: %exactly %s --dtopt-verify-comm

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads of [@w]
  dtopt.step @sgd lr %lr : f32
  // expected-error @below {{[gradient-order] step needs synced gradients, but on rank 0 (pp = 0) that of @bias is local}}
  // expected-note @below {{run dtopt.sync_grads first}}
  dtopt.step @adam lr %lr : f32
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{it became so here}}
  dtopt.sync_grads
  // expected-error @below {{[gradient-order] accumulate needs local gradients}}
  // expected-note @below {{run dtopt.zero_grads first}}
  dtopt.accumulate @w, %x : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
// expected-note @below {{when this is false}}
func.func @f(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %u {
    dtopt.sync_grads
  }
  // expected-error @below {{[gradient-order] grad_norm needs synced gradients}}
  // expected-note @below {{run dtopt.sync_grads first}}
  %norm = dtopt.grad_norm : f32
  return
}

// -----

// The second round finds them synced.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f(%n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @below {{[gradient-order] sync_grads needs local gradients}}
    // expected-note @below {{run dtopt.zero_grads first}}
    dtopt.sync_grads
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
// expected-error @below {{[gradient-order] dtopt.grads_out needs synced gradients}}
// expected-note @below {{run dtopt.sync_grads first}}
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.grads_out = "synced"} {
  dtopt.sync_grads
  // expected-note @below {{it became so here}}
  dtopt.zero_grads
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
// expected-note @below {{it comes from here}}
func.func @f(%lr: f32)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  // expected-error @below {{[divergent-control] the learning rate of this step depends on a value that can differ}}
  // expected-note @below {{are replicas}}
  dtopt.step @sgd lr %lr : f32
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %me = dtopt.rank in @g
  %number = arith.index_cast %me : index to i32
  %factor = arith.sitofp %number : i32 to f32
  // expected-error @below {{[divergent-control] the factor for these synced gradients is computed differently}}
  // expected-note @below {{are replicas}}
  dtopt.scale_grads %factor : f32
  return
}

// -----

// Arms that are alike do not excuse a step.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
// expected-note @below {{it comes from here}}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}, %local: i1)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  scf.if %local {
    // expected-error @below {{[divergent-control] whether, or how often, this step}}
    // expected-note @below {{are replicas}}
    dtopt.step @sgd lr %lr : f32
  } else {
    dtopt.step @sgd lr %lr : f32
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @a()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.sync_grads
  // expected-error @below {{[divergent-control] rank 0 (pp = 0) and rank 1 (pp = 1) are replicas, but only the first runs this zero_grads}}
  dtopt.zero_grads
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  dtopt.sync_grads
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.color @c {sync = @g}
dtopt.sgd @sgd
dtopt.adamw @adam
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @c}
dtopt.param @bias : tensor<4xf32> {optimizer = @adam, color = @c}
func.func @a(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.sync_grads
  // expected-error @below {{[collective-mismatch] rank 0 (pp = 0) runs step on parameters such as @w (optimizer @sgd)}}
  // expected-note @below {{collectives are matched by order}}
  dtopt.step @sgd lr %lr : f32
  return
}
func.func @b(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  dtopt.sync_grads
  // expected-note @below {{runs step on parameters such as @bias (optimizer}}
  dtopt.step @adam lr %lr : f32
  return
}

// -----

// The owners of a sliced matrix gather it, so the step is a collective there too.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.group @alone axes []
dtopt.color @c {sync = @alone}
dtopt.muon @muon
dtopt.param @w : tensor<4x4xf32> {optimizer = @muon, color = @c, slice_of = @g}
func.func @a(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.sync_grads
  // expected-error @below {{[deadlock] rank 0 (pp = 0) waits forever in this step in @g}}
  // expected-note @below {{the matching op}}
  dtopt.step @muon lr %lr : f32
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{its holders are #dtopt.ranks<pp = 0>}}
dtopt.param @w : tensor<4xf32> {ranks = #dtopt.ranks<pp = 0>}
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[not-a-member] rank 1 (pp = 1) uses @w, but does not hold it}}
  %w = dtopt.read @w : tensor<4xf32>
  return
}
