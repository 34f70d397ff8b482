// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The translation of GPU kernels to PTX.

#ifndef DTOPT_LIB_CONVERSION_GPU_PTX_H
#define DTOPT_LIB_CONVERSION_GPU_PTX_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Operation.h"

namespace dtopt {

void registerPtxTranslations(mlir::DialectRegistry &registry);

/// Compiles a gpu.module in the LLVM and NVVM dialects for sm_80, which later
/// GPUs run too.
mlir::FailureOr<std::string> translateToPtx(mlir::Operation *device);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_GPU_PTX_H
