// The model is built anew only after fusion and after rules are expanded. The report
// of times lists each analysis under the pass that had to compute it.
// RUN: dtopt-opt %s --dtopt-pipeline='reconcile-wire-types=true plan=/dev/null' -o /dev/null \
// RUN:   --mlir-timing --mlir-disable-threading 2>&1 | FileCheck %s --implicit-check-not='(A) dtopt::'
// CHECK:      ReconcileWireTypesPass
// CHECK-NEXT:   (A) dtopt::ModuleInfoAnalysis
// CHECK:      PredicateStepsPass
// CHECK-NEXT:   (A) dtopt::ModuleInfoAnalysis
// CHECK:      LegalizeForTargetPass
// CHECK-NEXT:   (A) dtopt::PlanAnalysis
// CHECK:      ScheduleStepPass
// CHECK-NEXT:   (A) dtopt::ModuleInfoAnalysis
// CHECK-NEXT:   (A) dtopt::PlanAnalysis
// CHECK:      LowerToRuntimePass

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}
