// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the step's kernels and those of foreign code share.

#ifndef DTOPT_LIB_CONVERSION_GPU_GPUMODULE_H
#define DTOPT_LIB_CONVERSION_GPU_GPUMODULE_H

#include "RuntimeBuilder.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dtopt {

/// The module of the kernels. Later passes offload users' tensor ops only if
/// it is there.
void addGpuModule(RuntimeBuilder &builder);

/// Adds the module's `index`-th kernel, and moves to the start of its body.
/// Each of `words` takes 64 bits.
mlir::gpu::GPUFuncOp beginGpuKernel(RuntimeBuilder &builder, int64_t index,
                                    const llvm::Twine &name,
                                    mlir::TypeRange words);

/// Memory that a block's threads share.
mlir::Value addSharedMemory(RuntimeBuilder &builder,
                            mlir::gpu::GPUFuncOp kernel, int64_t count,
                            mlir::Type element);

/// This thread's number along x in the grid, and how many there are.
std::pair<mlir::Value, mlir::Value> buildThreadRange(RuntimeBuilder &builder);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_GPU_GPUMODULE_H
