#ifndef DTOPT_CONVERSION_PASSES_TD
#define DTOPT_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerToRuntimePass : Pass<"dtopt-lower-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Replace dtopt's ops with runtime calls and vector kernels";
  let description = [{
    It adds the kernels, a manifest of the plan, a wrapper for each entry, and
    `dtopt_module_setup`, which a host hands to [the runtime](../runtime.md).
    Foreign ops stay as they are, on tensors.

    It runs after fusion, and only for `target=cpu`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::func::FuncDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

#endif // DTOPT_CONVERSION_PASSES_TD
