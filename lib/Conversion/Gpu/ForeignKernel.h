// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// GPU kernels for the ops of other dialects in a user's program.

#ifndef DTOPT_LIB_CONVERSION_GPU_FOREIGNKERNEL_H
#define DTOPT_LIB_CONVERSION_GPU_FOREIGNKERNEL_H

#include "GpuModule.h"

namespace dtopt {

/// A bufferized op that moves to a kernel of its own.
class ForeignKernel {
public:
  /// Fails, with a diagnostic, if the op needs a value that no kernel can take.
  static mlir::FailureOr<ForeignKernel>
  build(RuntimeBuilder &builder, mlir::Operation *op, int64_t index);

  mlir::gpu::GPUFuncOp getFunction() const { return function; }
  /// Replaces the op. If it has results, the host waits for them.
  void launch(RuntimeBuilder &builder) const;

private:
  mlir::Operation *op = nullptr;
  int64_t index = 0;
  mlir::gpu::GPUFuncOp function;
};

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_GPU_FOREIGNKERNEL_H
