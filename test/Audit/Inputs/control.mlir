// Buffers in flight across loops, calls, branches and jumps.
dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<64xf32> {optimizer = @sgd}

func.func @looped(%lr: f32 {dtopt.uniform = "lr"}, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.program = "for", dtopt.ranks = #dtopt.ranks<>} {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  dtopt.sync_grads
  scf.for %i = %zero to %n step %one {
    dtopt.step @sgd lr %lr : f32
  }
  %w = dtopt.read @w : tensor<64xf32>
  return
}

func.func @repeated(%lr: f32 {dtopt.uniform = "lr"}, %again: i1 {dtopt.uniform = "again"})
    attributes {dtopt.program = "while", dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  scf.while : () -> () {
    scf.condition(%again)
  } do {
    dtopt.step @sgd lr %lr : f32
    scf.yield
  }
  return
}

func.func private @peek() {
  %w = dtopt.read @w : tensor<64xf32>
  return
}
func.func private @step(%lr: f32) {
  dtopt.step @sgd lr %lr : f32
  return
}
func.func @calls(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.program = "calls", dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  func.call @step(%lr) : (f32) -> ()
  func.call @peek() : () -> ()
  func.call @step(%lr) : (f32) -> ()
  %w = dtopt.read @w : tensor<64xf32>
  return
}

func.func @switched(%lr: f32 {dtopt.uniform = "lr"}, %case: index {dtopt.uniform = "case"})
    attributes {dtopt.program = "switch", dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  scf.index_switch %case
  case 0 {
    dtopt.step @sgd lr %lr : f32
    scf.yield
  }
  default {
    scf.yield
  }
  %w = dtopt.read @w : tensor<64xf32>
  return
}

func.func @jumps(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.program = "jumps", dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  cf.br ^step
^read:
  %w = dtopt.read @w : tensor<64xf32>
  return
^step:
  dtopt.step @sgd lr %lr : f32
  cf.br ^read
}

func.func private @callback() {
  %w = dtopt.read @w : tensor<64xf32>
  return
}
func.func @indirect(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.program = "indirect", dtopt.ranks = #dtopt.ranks<>} {
  %function = func.constant @callback : () -> ()
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  func.call_indirect %function() : () -> ()
  return
}
