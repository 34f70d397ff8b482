// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The order of the passes that take an input module to runtime calls.

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Ops.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Scheduling/Passes.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PIPELINEPASS
#include "dtopt/Pipelines/Passes.h.inc"

void buildPipeline(OpPassManager &passes, const PipelineOptions &options) {
  if (options.reconcileWireTypes)
    passes.addPass(createReconcileWireTypesPass());
  // Casts change the rates that replicas must agree on, so they come first.
  passes.addPass(createInsertLrCastsPass());
  passes.addPass(createVerifyCommPass(
      {options.target, options.allowUnproven, options.allowLaunchOrder}));
  passes.addPass(createCheckSizesPass({options.target}));
  if (options.until == Stage::Verified) {
    // This pass is the one that reports [wrong-device].
    passes.addPass(createPlaceDevicesPass({options.target}));
    return;
  }
  passes.addPass(createPartitionParamsPass({options.partition,
                                            options.target,
                                            options.newtonSchulz,
                                            options.cutMatrices,
                                            {options.memoryCapMb}}));
  passes.addPass(createPlaceDevicesPass({options.target}));
  passes.addPass(createOrderTransfersPass());
  passes.addPass(createFuseGradBuffersPass(
      {{options.commBufferMb}, options.overlapParams}));
  passes.addPass(createPredicateStepsPass());
  passes.addPass(createOverlapSyncsPass());
  passes.addPass(createFuseUpdatesPass({options.sharedMemory}));
  passes.addPass(createLegalizeForTargetPass());
  if (options.until != Stage::Planned)
    populateScheduling(passes);
  if (options.audit)
    passes.addPass(createAuditPass());
  if (!options.planPath.empty())
    passes.addPass(createReportPlanPass({options.planPath}));
  if (options.until == Stage::Lowered)
    passes.addPass(createLowerToRuntimePass());
}

namespace {

struct Pipeline : impl::PipelinePassBase<Pipeline> {
  using Base::Base;

  LogicalResult initializeOptions(StringRef text,
                                  OptionErrorHandler onError) override {
    return parseOptions(*this, text, onError);
  }

  PipelineOptions getOptions() const {
    return {.target = target,
            .partition = partition,
            .commBufferMb = commBufferMb.amount,
            .allowUnproven = allowUnproven,
            .allowLaunchOrder = allowLaunchOrder,
            .reconcileWireTypes = reconcileWireTypes,
            .audit = audit,
            .planPath = plan,
            .until = until,
            .newtonSchulz = newtonSchulz,
            .cutMatrices = cutMatrices,
            .memoryCapMb = memoryCapMb.amount,
            .sharedMemory = sharedMemory,
            .overlapParams = overlapParams};
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes(ModuleOp::getOperationName());
    buildPipeline(passes, {.reconcileWireTypes = true});
    passes.getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module->hasAttr(attr::kLowered)) {
      if (!chooseTarget(module, target, module.getLoc()))
        signalPassFailure();
      return;
    }
    OpPassManager passes(ModuleOp::getOperationName());
    buildPipeline(passes, getOptions());
    if (failed(runPipeline(passes, module)))
      signalPassFailure();
  }
};

} // namespace

FailureOr<PipelineOptions> parsePipelineOptions(StringRef text,
                                                OptionErrorHandler onError) {
  Pipeline pipeline;
  if (failed(pipeline.initializeOptions(text, onError)))
    return failure();
  return pipeline.getOptions();
}

} // namespace dtopt
