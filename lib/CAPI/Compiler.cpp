// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Wraps the pipeline and its options for C hosts.

#include "dtopt-c/Compiler.h"

#include "dtopt/Pipelines/Registration.h"
#include "dtopt/Target/SharedLibrary.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/CAPI/Support.h"

using dtopt::PipelineOptions;

DEFINE_C_API_PTR_METHODS(DtoptOptions, PipelineOptions)

void dtoptRegisterAllDialects(MlirDialectRegistry registry) {
  dtopt::registerAllDialects(*unwrap(registry));
}

void dtoptRegisterAllPasses() { dtopt::registerAllPasses(); }

DtoptOptions dtoptOptionsCreate() { return wrap(new PipelineOptions); }

void dtoptOptionsDestroy(DtoptOptions options) { delete unwrap(options); }

void dtoptOptionsSetTarget(DtoptOptions options, DtoptTarget target) {
  unwrap(options)->target = static_cast<PipelineOptions::Target>(target);
}

void dtoptOptionsSetPartition(DtoptOptions options, DtoptPartition partition) {
  unwrap(options)->partition =
      static_cast<PipelineOptions::Partition>(partition);
}

void dtoptOptionsSetCommBufferMb(DtoptOptions options, double megabytes) {
  unwrap(options)->commBufferMb = megabytes;
}

void dtoptOptionsSetAllowUnproven(DtoptOptions options, bool isOn) {
  unwrap(options)->allowUnproven = isOn;
}

void dtoptOptionsSetAllowLaunchOrder(DtoptOptions options, bool isOn) {
  unwrap(options)->allowLaunchOrder = isOn;
}

void dtoptOptionsSetReconcileWireTypes(DtoptOptions options, bool isOn) {
  unwrap(options)->reconcileWireTypes = isOn;
}

void dtoptOptionsSetAudit(DtoptOptions options, bool isOn) {
  unwrap(options)->audit = isOn;
}

void dtoptOptionsSetPlanPath(DtoptOptions options, MlirStringRef path) {
  unwrap(options)->planPath = unwrap(path);
}

void dtoptOptionsSetUntil(DtoptOptions options, DtoptStage stage) {
  unwrap(options)->until = static_cast<dtopt::Stage>(stage);
}

void dtoptOptionsSetNewtonSchulz(DtoptOptions options, DtoptNewtonSchulz form) {
  unwrap(options)->newtonSchulz =
      static_cast<PipelineOptions::NewtonSchulz>(form);
}

void dtoptOptionsSetCutMatrices(DtoptOptions options, bool isOn) {
  unwrap(options)->cutMatrices = isOn;
}

void dtoptOptionsSetMemoryCapMb(DtoptOptions options, double megabytes) {
  unwrap(options)->memoryCapMb = megabytes;
}

void dtoptOptionsSetSharedMemory(DtoptOptions options, bool isOn) {
  unwrap(options)->sharedMemory = isOn;
}
void dtoptOptionsSetOverlapParams(DtoptOptions options, bool isOn) {
  unwrap(options)->overlapParams = isOn;
}

void dtoptBuildPipeline(MlirOpPassManager passes, DtoptOptions options) {
  dtopt::buildPipeline(*unwrap(passes), *unwrap(options));
}

MlirLogicalResult dtoptCompileToLibrary(MlirModule module, MlirStringRef path,
                                        DtoptOptions options,
                                        MlirStringRef processor) {
  return wrap(dtopt::compileToLibrary(unwrap(module), unwrap(path),
                                      *unwrap(options), unwrap(processor)));
}
