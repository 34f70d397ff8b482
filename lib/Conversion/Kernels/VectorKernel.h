// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The vectorized inner loop that CPU and GPU kernels share.

#ifndef DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H
#define DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H

#include "Kernel.h"

namespace dtopt {

/// A kernel in which each thread loops over vectors of a row's elements.
class VectorKernel : public Kernel {
protected:
  using Kernel::Kernel;

  /// 0 for no vectors.
  virtual int64_t vectorWidth() = 0;
  /// What the address of a vector of an argument's elements must be a multiple
  /// of. A row in which one is not goes element by element.
  virtual int64_t alignmentOf(mlir::Value element) = 0;

private:
  Values emitRectangle(const Rectangle &rectangle, Values totals) override;
  Values emitRow(const Addresses &row, mlir::Value columns, Values totals);
  Values emitElement(const Addresses &row, mlir::Value column, Values totals);
  mlir::Value placesFrom(mlir::Value column);
  mlir::Value lookUp(sched::LookUpOp op);
  void emitArithmetic(mlir::Operation *op);
  void accumulate(sched::AccumulateOp op, Values &totals);
  /// Builds `body` with an address in each neighbour's memory.
  Values forEachNeighbour(mlir::Value neighbours, mlir::Value address,
                          const Values &carried,
                          llvm::function_ref<Values(mlir::Value, Values)> body);

  // Within the body for an element. `width` is 0 for a scalar.
  mlir::Type inLanes(mlir::Type type) const;
  mlir::Value splat(mlir::Value number);
  mlir::Value get(mlir::Value value);
  mlir::Value load(mlir::Value element, mlir::Value address);
  void store(mlir::Value value, mlir::Value element, mlir::Value address,
             bool passesCache = false);

  int64_t width = 0;
  mlir::Value rowPlace;
  Addresses at;
  mlir::IRMapping lanes;
  /// The distances and their count, by argument.
  llvm::DenseMap<mlir::Value, std::pair<mlir::Value, mlir::Value>> lists;
};

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H
