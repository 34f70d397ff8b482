// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The passes that lower a scheduled module to runtime calls and device code.

#ifndef DTOPT_CONVERSION_PASSES_TD
#define DTOPT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerToRuntimePass : Pass<"dtopt-lower-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Replace dtopt's ops with runtime calls and kernels";
  let description = [{
    It converts [the schedule](../schedule.md), which it first builds if the
    module has none. It adds a manifest of the plan, a wrapper for each entry, and
    `dtopt_module_setup`, which a host passes to [the runtime](../runtime.md). The
    kernels become vector loops on `cpu`, a `gpu.module` on `cuda`, and calls of
    XDNN on the XPU targets. Foreign ops, which are those of other dialects, stay
    as they are, on tensors.

    It runs after `--dtopt-fuse-grad-buffers` and, where the target needs it,
    `--dtopt-legalize-for-target`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::func::FuncDialect", "::mlir::gpu::GPUDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::vector::VectorDialect"];
}

def KeepScalarsOnDevicePass
    : Pass<"dtopt-keep-scalars-on-device", "::mlir::ModuleOp"> {
  let summary = "Keep scalar arithmetic on tensor elements on the GPU (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`, on `cuda`. Scalar arithmetic that starts at
    a `tensor.extract` moves into the linalg ops that use its result, or into a
    new one if the result becomes a tensor. Such scalars cross calls as tensors.
    The host synchronizes only for those that it needs for a branch or a loop.
  }];
  let dependentDialects = ["::mlir::linalg::LinalgDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ExpandFloat8Pass : Pass<"dtopt-expand-float8", "::mlir::ModuleOp"> {
  let summary = "Emulate 8-bit floats with integer and f32 arithmetic (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`. It expands casts to and from these types, and
    computes their `arith` and `math` ops in f32. The ops that remain only move
    such values.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::tensor::TensorDialect"];
}

def OffloadToGpuPass : Pass<"dtopt-offload-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Move foreign buffers and their ops to the GPU (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`, on `cuda`. A linalg op becomes a kernel
    with a thread for each element of its result. Any other code that touches a
    buffer becomes a kernel of one thread.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"];
}

def EmbedPtxPass : Pass<"dtopt-embed-ptx", "::mlir::ModuleOp"> {
  let summary = "Replace the GPU kernels with their PTX (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`, on `cuda`. It lowers the kernels through
    the NVVM dialect to PTX for sm_80, and makes the module's setup load it.
  }];
}

#endif // DTOPT_CONVERSION_PASSES_TD
