// Follows a learning rate back to where it comes from.

#ifndef DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H
#define DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"
#include "llvm/ADT/SetVector.h"

namespace dtopt {

class RateCaster {
public:
  explicit RateCaster(mlir::ModuleOp module);

  /// `rate` as a scalar of `type`, taken from the widest value that it is a
  /// cast of. It is defined wherever `rate` is.
  mlir::Value castTo(mlir::Value rate, mlir::FloatType type);
  /// The earliest value of fewer than 32 bits that `rate` is computed from.
  mlir::Value findNarrowSource(mlir::Value rate);
  /// Erases the ops that castTo() left without users.
  void eraseLeftovers();

private:
  llvm::SmallVector<mlir::OpOperand *> findIncoming(mlir::Value value);
  bool losesDigits(mlir::Value rate, mlir::FloatType type);
  bool isOnlyCalled(mlir::Operation *op);
  void passAlong(llvm::ArrayRef<mlir::OpOperand *> narrow,
                 mlir::FloatType type);
  mlir::Operation *current(mlir::Operation *op);
  mlir::Value current(mlir::Value value);
  mlir::Value addTwinResult(mlir::Operation *op, unsigned index,
                            mlir::FloatType type);
  mlir::Value widenMerge(mlir::Value merge, mlir::FloatType type);
  mlir::Value convert(mlir::Value source, mlir::FloatType type);

  mlir::SymbolTableCollection symbols;
  /// The direct calls of each function.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *>> calls;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Type>, mlir::Value> casts;
  llvm::SetVector<mlir::Operation *> bypassed;
  /// Ops that await erasure, and those with more results that took their place.
  llvm::DenseMap<mlir::Operation *, mlir::Operation *> replaced;
  int mergeDepth = 0;
};

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_LEARNINGRATE_H
