// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-embed-ptx pass: compiles the gpu.module, and has the module's setup
// load the PTX.

#include "GpuModule.h"
#include "Ptx.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_EMBEDPTXPASS
#include "dtopt/Conversion/Passes.h.inc"

static OpPassManager buildLoweringToNVVM() {
  OpPassManager passes(gpu::GPUModuleOp::getOperationName());
  passes.addPass(createConvertVectorToSCFPass());
  passes.addPass(createConvertComplexToStandardPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertVectorToLLVMPass());
  passes.addPass(createConvertGpuOpsToNVVMOps({.indexBitwidth = 64}));
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  return passes;
}

static LogicalResult verifyFloatTypes(gpu::GPUModuleOp device) {
  WalkResult result = device.walk([](Operation *op) -> WalkResult {
    // A constant has lost its location, and has a user that is refused.
    if (op->hasTrait<OpTrait::ConstantLike>())
      return WalkResult::advance();
    for (Type type : llvm::concat<Type>(llvm::to_vector(op->getResultTypes()),
                                        llvm::to_vector(op->getOperandTypes())))
      if (auto real = dyn_cast<FloatType>(getElementTypeOrSelf(type));
          real && real.getWidth() > 64)
        return error(op, DiagId::UnsupportedOnTarget)
               << "a GPU has no " << printToString(real);
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// Right after the device is selected.
static LogicalResult loadAtSetup(ModuleOp module, StringRef ptx,
                                 StringRef names) {
  RuntimeBuilder builder(module);
  if (auto setup = module.lookupSymbol<func::FuncOp>(kSetupFunction))
    for (auto call : setup.getOps<func::CallOp>()) {
      if (call.getCallee() != (kRuntimePrefix + "select_device").str())
        continue;
      builder.setInsertionPointAfter(call);
      builder.call("load_kernels",
                   {builder.text(ptx, kPtxSection), builder.text(names)});
      return success();
    }
  return error(module, DiagId::PassOrder)
         << "run --dtopt-lower-to-runtime before --dtopt-embed-ptx";
}

namespace {

struct EmbedPtx : impl::EmbedPtxPassBase<EmbedPtx> {
  void getDependentDialects(DialectRegistry &registry) const override {
    buildLoweringToNVVM().getDependentDialects(registry);
    registerPtxTranslations(registry);
  }

  LogicalResult embed(gpu::GPUModuleOp device) {
    std::string names;
    for (auto kernel : device.getOps<gpu::GPUFuncOp>())
      names += kernel.getName().str() + '\0';
    OpPassManager passes = buildLoweringToNVVM();
    if (failed(verifyFloatTypes(device)) || failed(runPipeline(passes, device)))
      return failure();
    FailureOr<std::string> ptx = translateToPtx(device);
    if (failed(ptx))
      return failure();
    device.erase();
    return loadAtSetup(getOperation(), *ptx, names);
  }

  void runOnOperation() override {
    auto device = getOperation().lookupSymbol<gpu::GPUModuleOp>(kGpuModule);
    if (device && failed(embed(device)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
