// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// One step of backward data flow, for the analyses of learning rates.

#ifndef DTOPT_LIB_TRANSFORMS_VALUEFLOW_H
#define DTOPT_LIB_TRANSFORMS_VALUEFLOW_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"

namespace dtopt {

/// The bits of each float in a value; 0 if it holds none.
unsigned widthOf(mlir::Value value);

/// Where control flow takes values from.
struct ValueFlow {
  explicit ValueFlow(mlir::ModuleOp module);

  /// The operands whose value `value` takes: of a select, jumps, a region's
  /// terminators, a function's calls, or a callee's returns.
  llvm::SmallVector<mlir::OpOperand *> findIncoming(mlir::Value value);

  mlir::SymbolTableCollection symbols;
  /// The calls that may run each function.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *>> calls;

private:
  llvm::SmallVector<mlir::Operation *> findCallees(mlir::Operation *op);

  /// The functions that are used as values.
  llvm::DenseMap<mlir::Type, llvm::SmallVector<mlir::Operation *>> takenByType;
};

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_VALUEFLOW_H
