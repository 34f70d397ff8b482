// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The buffers of a matrix rule's intermediate values and small state.

#ifndef DTOPT_LIB_SCHEDULING_LAYERMEMORY_H
#define DTOPT_LIB_SCHEDULING_LAYERMEMORY_H

#include "Routines.h"

namespace dtopt::sched {

/// A buffer, and how a kernel finds its element there.
struct Place {
  mlir::Value buffer;
  Access access;
};

/// Where a rule's values are while it works on a batch of blocks. Each view is
/// made when it is first asked for. `access` is what would find an element
/// among whole matrices in scratch memory.
class LayerMemory {
public:
  using Role = ScratchPlan::Role;

  /// `smallOffsets` has the place of the blocks in each small state.
  LayerMemory(RoutineBuilder &builder, const BucketClass &buckets,
              const BlockClass &blocks, mlir::Value parts,
              llvm::ArrayRef<int64_t> smallOffsets);

  /// Null if the plan has no such region.
  mlir::Value view(mlir::Value value, Role role, int number = 0);
  mlir::Value sumsOf(unsigned stage);
  /// The results of an aggregate, or the squared norm for an iteration.
  mlir::Value totals(mlir::Operation *op);
  Place spill(mlir::Value value, Access access);
  Place gemmResult(mlir::Operation *op, Access access);
  void setGemmResult(mlir::Operation *op, mlir::Value buffer) {
    gemmResults[op] = buffer;
  }
  Place smallState(unsigned index, Access access);
  mlir::Value extent(Extent which);
  /// The elements of a batch, if each layer has this many.
  mlir::Value perBatch(int64_t elements);
  /// The same for each round.
  mlir::Value perRound(int64_t elements);
  /// The batch's rounds, which are its layers unless ranks divide the
  /// iterations among them.
  mlir::Value rounds() const { return roundParts; }

  const ScratchPlan plan;

private:
  mlir::Value view(const ScratchPlan::Region *region);

  RoutineBuilder &builder;
  const BucketClass &buckets;
  const BlockClass &blocks;
  mlir::Value parts, roundParts;
  llvm::SmallVector<int64_t> smallOffsets;
  /// The views come before this op.
  mlir::Operation *layers;
  std::map<const void *, mlir::Value> views;
  llvm::DenseMap<mlir::Operation *, mlir::Value> gemmResults;
  std::array<mlir::Value, 2> extents;
};

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_LAYERMEMORY_H
