// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds the work of a rule on one batch of layers.

#ifndef DTOPT_LIB_SCHEDULING_BATCHUPDATE_H
#define DTOPT_LIB_SCHEDULING_BATCHUPDATE_H

#include "LayerMemory.h"

namespace dtopt::sched {

using Grid = std::array<int64_t, 2>;

/// The most blocks that may share a matrix.
struct GridLimits {
  int64_t columns = kMaxGridSide, rows = kMaxGridSide, all = kMaxGridSide;
};

class BatchUpdate {
public:
  /// `batch` has the arguments of a loop over batches.
  BatchUpdate(RoutineBuilder &builder, const BucketClass &buckets,
              const BlockClass &blocks, llvm::ArrayRef<int64_t> smallOffsets,
              mlir::ValueRange batch);

  void build();

private:
  using Role = ScratchPlan::Role;

  // LayerRoutine.cpp
  Grid setGrid(LaunchOp launch, MatrixShape largest, GridLimits limits) const;
  /// On a member's tiles, in each layer or round.
  Grid launchTiled(KernelBuilder &kernel, mlir::Value over, mlir::Value whose,
                   GridLimits limits = {});
  Grid launchDense(KernelBuilder &kernel, MatrixShape shape,
                   GridLimits limits = {});
  void reset(mlir::Value results, Combiner combiner, int64_t count);
  void addUpPartials(mlir::Operation *op, MatrixShape space, Grid grid);
  void combineExtremes(mlir::Operation *op, int64_t count);
  void buildLoop(unsigned stage, const RuleStages::Loop &loop);

  // LayerGemms.cpp
  enum class Direction : uint8_t { Join, Part };
  void copySlices(Direction direction, mlir::Value slices, mlir::Value whole,
                  mlir::Value over);
  mlir::Value wholeOperand(mlir::Value operand);
  mlir::Value buildGemm(MatmulOp op);
  void normalize(dtopt::OrthogonalizeOp op, mlir::Value into);
  bool hasPadding() const;
  mlir::Value iterate(dtopt::OrthogonalizeOp op);
  mlir::Value iterateAtOwners(dtopt::OrthogonalizeOp op, mlir::Value own);
  mlir::Value iterateCut(dtopt::OrthogonalizeOp op);
  void takeShare(mlir::Value all, mlir::Value share, mlir::Value coOwners);
  mlir::Value orthogonalize(dtopt::OrthogonalizeOp op);

  RoutineBuilder &builder;
  const BucketClass &buckets;
  const RuleStages &stages;
  const BlockClass &blocks;
  const MatrixPlan &plan;
  const int64_t members;
  mlir::Value parts, counter, team, member;
  LayerMemory memory;
  llvm::DenseSet<mlir::Value> gatheredOperands;
};

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_BATCHUPDATE_H
