#include "GpuModule.h"
#include "Ptx.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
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
  passes.addPass(createConvertGpuOpsToNVVMOps({.indexBitwidth = 64}));
  passes.addPass(createReconcileUnrealizedCastsPass());
  return passes;
}

static LLVM::GlobalOp addText(RuntimeBuilder &builder, StringRef name,
                              std::string text) {
  OpBuilder::InsertionGuard guard(builder);
  builder.clearInsertionPoint();
  text.push_back('\0');
  auto global = LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI8Type(), text.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, name,
      builder.getStringAttr(text));
  builder.addSymbol(global);
  return global;
}

/// Right after the device is selected.
static LogicalResult loadAtSetup(ModuleOp module, std::string ptx,
                                 std::string names) {
  RuntimeBuilder builder(module);
  if (auto setup = module.lookupSymbol<func::FuncOp>(kSetupFunction))
    for (auto call : setup.getOps<func::CallOp>()) {
      if (call.getCallee() != (kRuntimePrefix + "select_device").str())
        continue;
      builder.setInsertionPointAfter(call);
      LLVM::GlobalOp image = addText(builder, "dtopt.ptx", std::move(ptx));
      image.setSection(kPtxSection);
      LLVM::GlobalOp list = addText(builder, "dtopt.names", std::move(names));
      builder.call("load_kernels", {LLVM::AddressOfOp::create(builder, image),
                                    LLVM::AddressOfOp::create(builder, list)});
      return success();
    }
  return error(module, Rule::PassOrder)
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
    if (failed(runPipeline(passes, device)))
      return failure();
    FailureOr<std::string> ptx = translateToPtx(device);
    if (failed(ptx))
      return failure();
    device.erase();
    return loadAtSetup(getOperation(), std::move(*ptx), std::move(names));
  }

  void runOnOperation() override {
    auto device = getOperation().lookupSymbol<gpu::GPUModuleOp>(kGpuModule);
    if (device && failed(embed(device)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
