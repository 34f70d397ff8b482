// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the values that can affect communication, so that only those are
// traced.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_DEMAND_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_DEMAND_H

#include "Reach.h"

namespace dtopt {

/// The values that the verifier has to know: conditions, bounds, peers,
/// futures, learning rates and factors, and what they are computed from. The
/// rest of a model's code is never traced.
class Demand {
public:
  Demand(const ModuleInfo &moduleInfo, const Reach &reach);

  bool needsResultOf(mlir::Operation *op) const {
    return llvm::any_of(op->getResults(), [&](mlir::Value result) {
      return needed.contains(result);
    });
  }
  /// Those that make a difference.
  llvm::ArrayRef<Position> getPositions() const { return positions; }

private:
  void singleOut(const ModuleInfo &moduleInfo, RankOp rank);
  void needControlOf(mlir::Operation *op);
  void needExitsOf(mlir::Operation *op);
  void needSourcesOf(mlir::Value value);

  const Reach &reach;
  llvm::SetVector<mlir::Value> needed;
  llvm::DenseMap<mlir::Type, llvm::SmallVector<mlir::Operation *>> startsByType;
  llvm::SmallVector<Position> positions;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_DEMAND_H
