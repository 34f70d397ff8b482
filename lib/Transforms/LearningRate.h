// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Takes a learning rate from before the casts that narrow it.

#ifndef DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H
#define DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H

#include "ValueFlow.h"
#include "llvm/ADT/SetVector.h"

namespace dtopt {

class RateCaster {
public:
  explicit RateCaster(mlir::ModuleOp module) : flow(module) {}

  /// `rate` as a scalar of `type`, taken from the widest value that it is a
  /// cast of. It is defined wherever `rate` is.
  mlir::Value castTo(mlir::Value rate, mlir::FloatType type);
  /// Erases the ops that castTo() left without users.
  void eraseLeftovers();

private:
  bool canWiden(mlir::Value merge);
  bool losesDigits(mlir::Value rate, mlir::FloatType type);
  bool isOnlyCalled(mlir::Operation *op);
  void passAlong(llvm::ArrayRef<mlir::OpOperand *> narrow,
                 mlir::FloatType type);
  mlir::Operation *current(mlir::Operation *op);
  mlir::Value current(mlir::Value value);
  mlir::Value addTwinResult(mlir::Operation *op, unsigned index,
                            mlir::FloatType type);
  mlir::Value widenJumps(mlir::BlockArgument merge, mlir::FloatType type);
  mlir::Value widenMerge(mlir::Value merge, mlir::FloatType type);
  mlir::Value convert(mlir::Value source, mlir::FloatType type);

  ValueFlow flow;
  llvm::DenseMap<mlir::Operation *, bool> onlyCalled;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value> casts;
  llvm::SetVector<mlir::Operation *> bypassed;
  /// Ops that await erasure, and those with more results that took their place.
  llvm::DenseMap<mlir::Operation *, mlir::Operation *> replaced;
  int mergeDepth = 0;
};

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H
