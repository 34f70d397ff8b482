// RUN: dtopt-opt %s --allow-unregistered-dialect --dtopt-verify-comm=allow-unproven=true 2>&1 | FileCheck %s
// CHECK: warning: [unproven]

// What is allowed does not hide a fault beside it.
// DEFINE: %{check} = not dtopt-opt --allow-unregistered-dialect --dtopt-verify-comm=allow-unproven=true 2>&1 \
// DEFINE:   | FileCheck %s --check-prefix
// RUN: sed 's/ {dtopt.uniform = "lr"}//' %s | %{check}=RATE
// RATE: error: [divergent-control] the learning rate
// RUN: sed 's/dtopt.zero_grads$/%%lost = dtopt.recv from 0 in @g : tensor<f32>/' %s | %{check}=HANG
// HANG: error: [deadlock]

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c = "host.decide"() : () -> i1
  scf.if %c {
    dtopt.barrier in @g
  }
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  dtopt.zero_grads
  return
}
