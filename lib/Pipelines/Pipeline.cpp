#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Ops.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PIPELINEPASS
#include "dtopt/Pipelines/Passes.h.inc"

void populatePipeline(OpPassManager &passes,
                      const PipelinePassOptions &options) {
  if (options.reconcileWireTypes)
    passes.addPass(createReconcileWireTypesPass());
  // Casts change the rates that replicas must agree on, so they come first.
  passes.addPass(createInsertLrCastsPass());
  passes.addPass(createVerifyCommPass(
      {options.target, options.allowUnproven, options.allowLaunchOrder}));
  passes.addPass(createCheckSizesPass());
  if (options.until == Stage::Verified) {
    // It is what finds a wrong device.
    passes.addPass(createPlaceDevicesPass({options.target}));
    return;
  }
  passes.addPass(createPartitionParamsPass(
      {options.partition, options.target, options.newtonSchulz,
       options.cutMatrices, options.memoryCapMb}));
  passes.addPass(createPlaceDevicesPass({options.target}));
  passes.addPass(createFuseGradBuffersPass({options.commBufferMb}));
  passes.addPass(createPredicateStepsPass());
  passes.addPass(createOverlapSyncsPass());
  passes.addPass(createFuseUpdatesPass({options.sharedMemory}));
  passes.addPass(createLegalizeForTargetPass());
  if (options.audit)
    passes.addPass(createAuditPass());
  if (!options.plan.empty())
    passes.addPass(createReportPlanPass({options.plan}));
  if (options.until == Stage::Lowered)
    passes.addPass(createLowerToRuntimePass());
}

namespace {

struct Pipeline : impl::PipelinePassBase<Pipeline> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes(ModuleOp::getOperationName());
    populatePipeline(passes, {.reconcileWireTypes = true});
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module->hasAttr(attr::kLowered))
      return;
    OpPassManager passes(ModuleOp::getOperationName());
    populatePipeline(passes,
                     {target, partition, commBufferMb, allowUnproven,
                      allowLaunchOrder, plan, reconcileWireTypes, audit, until,
                      newtonSchulz, cutMatrices, memoryCapMb, sharedMemory});
    if (failed(runPipeline(passes, module)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
