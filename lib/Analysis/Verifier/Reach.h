// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Tells the tracer which ops and functions it has to enter.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_REACH_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_REACH_H

#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt {

/// Which ops lead to dtopt's ops, through regions and function references.
class Reach {
public:
  explicit Reach(const ModuleInfo &moduleInfo);

  /// An op that communicates or changes gradients, and that `op` is or leads
  /// to; null if there is none.
  mlir::Operation *findActing(mlir::Operation *op) const {
    return acting.lookup(op);
  }
  /// Whether `op` acts, or leads to a `dtopt.rank` or `dtopt.read`.
  bool matters(mlir::Operation *op) const { return relevant.contains(op); }
  /// The function with a body that a direct call runs, or the routine of an op
  /// on a bucket.
  mlir::FunctionOpInterface findCallee(mlir::Operation *call) const {
    return callees.lookup(call);
  }

  /// One acting op from each top-level op that no entry leads to.
  llvm::SmallVector<mlir::Operation *> findUnreached() const;
  /// The ops that name `function`.
  llvm::SmallVector<mlir::Operation *>
  findUsers(mlir::Operation *function) const {
    return users.lookup(function);
  }

private:
  void propagateUp(mlir::Operation *op, bool acts);

  const ModuleInfo &moduleInfo;
  llvm::DenseMap<mlir::Operation *, mlir::Operation *> acting;
  llvm::DenseSet<mlir::Operation *> relevant;
  llvm::DenseMap<mlir::Operation *, mlir::FunctionOpInterface> callees;
  /// For a function, the ops that name it, and the functions that it names.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *>> users,
      named;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_REACH_H
