// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Replaces a branch around a step with straight code whose updates take the
// branch's condition.

#ifndef DTOPT_LIB_TRANSFORMS_BRANCHFLATTENER_H
#define DTOPT_LIB_TRANSFORMS_BRANCHFLATTENER_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/SetVector.h"

namespace dtopt {

/// Calls are followed this deep, which also ends any recursion.
constexpr int kMaxFlattenedCallDepth = 4;

/// Whether running both arms, with the updates of one switched off, is the same
/// as running the other alone.
bool canFlatten(mlir::scf::IfOp branch, mlir::SymbolTable &symbols);

/// Erases `branch`. The functions whose bodies it copies are added to
/// `inlined`.
void flatten(mlir::scf::IfOp branch, mlir::SymbolTable &symbols,
             llvm::SetVector<mlir::Operation *> &inlined);

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_BRANCHFLATTENER_H
