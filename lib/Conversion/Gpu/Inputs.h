// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the values that an op needs if it moves into a kernel.

#ifndef DTOPT_LIB_CONVERSION_GPU_INPUTS_H
#define DTOPT_LIB_CONVERSION_GPU_INPUTS_H

#include "mlir/IR/Operation.h"
#include "mlir/Transforms/RegionUtils.h"

namespace dtopt {

/// Its operands, and what its regions use of the outside.
inline llvm::SetVector<mlir::Value> inputsOf(mlir::Operation *op) {
  llvm::SetVector<mlir::Value> inputs(llvm::from_range, op->getOperands());
  mlir::getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_GPU_INPUTS_H
