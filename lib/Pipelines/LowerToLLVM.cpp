// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The order of the passes that take a lowered module to the LLVM dialect.

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/BufferizationToMemRef/BufferizationToMemRef.h"
#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/TensorToLinalg/TensorToLinalgPass.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

static void addBufferization(OpPassManager &passes) {
  // Buffers are freed correctly only in scf's control flow.
  passes.addPass(createLowerAffinePass());
  passes.addPass(createLiftControlFlowToSCFPass());
  passes.addPass(createDecomposeForeignOpsPass());
  passes.addPass(createExpandFloat8Pass());
  passes.addPass(createConvertTensorToLinalgPass());
  passes.addPass(createConvertElementwiseToLinalgPass());

  passes.addPass(createCopySharedTensorsPass());
  bufferization::OneShotBufferizePassOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.allowReturnAllocsFromLoops = true;
  options.functionBoundaryTypeConversion =
      bufferization::LayoutMapOption::IdentityLayoutMap;
  passes.addPass(bufferization::createOneShotBufferizePass(options));
  bufferization::buildBufferDeallocationPipeline(passes, {});
  passes.addPass(createConvertBufferizationToMemRefPass());
}

void populateLowerToLLVM(OpPassManager &passes) {
  passes.addPass(createEraseSignsPass());
  // Early, as later passes fold a constant rate into data that needs an upload.
  passes.addPass(createKeepScalarsOnDevicePass());
  addBufferization(passes);
  passes.addPass(createConvertMathToFuncs());
  passes.addPass(createOffloadToGpuPass());
  passes.addPass(createEmbedPtxPass());
  passes.addPass(createPrepareForLLVMPass());
  passes.addPass(createConvertLinalgToLoopsPass());
  passes.addPass(createConvertVectorToSCFPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  // Integer arithmetic rounds a vector to bf16 on any processor.
  arith::ArithExpandOpsPassOptions expansions;
  expansions.includeBf16 = true;
  passes.addPass(arith::createArithExpandOpsPass(expansions));

  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createConvertMathToLibmPass());
  passes.addPass(createConvertVectorToLLVMPass());
  passes.addPass(createConvertToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
}

} // namespace dtopt
