// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The scratch memory that a rule takes for one layer. The planner counts it,
// and the schedule uses it.

#ifndef DTOPT_ANALYSIS_SCRATCH_H
#define DTOPT_ANALYSIS_SCRATCH_H

#include "dtopt/Analysis/RuleStages.h"
#include "dtopt/Analysis/Tiling.h"

namespace dtopt {

struct ParamInfo;
struct Target;

/// The elements that one block of a GPU's grid takes: 16 bytes of the narrowest
/// type for each thread.
constexpr int64_t kBlockElements = 2048;
/// Rows of a grid that each have their own results for all columns.
constexpr int64_t kMaxColumnPartials = 64;

/// The types of a parameter's arithmetic.
struct WorkTypes {
  mlir::FloatType compute;
  /// If its rule orthogonalizes: that of the GEMMs' operands, and the one in
  /// which they are stored.
  mlir::FloatType operand, storage;
};
WorkTypes workTypesOf(const Target &target, const ParamInfo &param);

/// How an aggregate, or the norm that an iteration needs, goes through memory.
struct Accumulation {
  Accumulation(const RuleStages &stages, mlir::Operation *op);

  bool isSum() const {
    return kind != Aggregate::Min && kind != Aggregate::Max;
  }
  /// For each matrix of the shape `space`.
  int64_t countResults(MatrixShape space) const {
    return !per ? 1 : space[per == Line::Row ? 0 : 1];
  }
  /// The most partial results of each.
  int64_t countPartials(const Target &target, MatrixShape space) const;

  Aggregate kind = Aggregate::Norm;
  /// In terms of the loop's space.
  std::optional<Line> per;
};

class ScratchPlan {
public:
  enum class Role : uint8_t {
    /// A spilled value: this rank's elements, or all of a smaller one.
    Spill,
    /// All members' spills or results, and the whole matrices made of them.
    Gathered,
    Whole,
    /// An op's result, and a GPU's partial results.
    Result,
    Partials,
    /// These are an iteration's, for each round: this rank's elements of all
    /// layers, and of those that fall to this co-owner; all members' elements
    /// of the one that it iterates; the two places for its operands; and its
    /// square matrices.
    Normalized,
    Share,
    Received,
    Operands,
    Spare,
    Square,
  };
  struct Region {
    /// In bytes for each layer.
    int64_t offset;
    /// A layer's, or a round's.
    llvm::SmallVector<int64_t, 3> shape;
    mlir::FloatType type;
    bool isForRound;
  };
  /// A stage's sums lie together, so that one all-reduce serves them all.
  struct Sum {
    unsigned stage;
    /// In elements of a layer.
    int64_t first, count;
  };

  ScratchPlan(const RuleStages &stages, const BlockClass &blocks,
              const Target &target, WorkTypes types);

  /// Null if the value needs none of that role.
  const Region *find(mlir::Value value, Role role, int number = 0) const;
  const Region *findSums(unsigned stage) const {
    return find(nullptr, Role::Result, static_cast<int>(stage));
  }
  /// Whether members of a team have different elements of it.
  bool isDivided(RuleShape space) const {
    return members > 1 && space == RuleShape::weight();
  }

  int64_t bytes = 0;
  /// For each aggregate whose result is among its stage's sums.
  llvm::DenseMap<mlir::Operation *, Sum> sums;

private:
  void add(mlir::Value value, Role role, llvm::ArrayRef<int64_t> shape,
           mlir::FloatType type, int number = 0);
  void addMatrices(mlir::Value value, Role role, MatrixShape shape,
                   mlir::FloatType type);
  void addLoop(unsigned stage, const RuleStages::Loop &loop, int64_t &summed);
  void addIteration(OrthogonalizeOp op);
  void addGemm(MatmulOp op);

  const RuleStages &stages;
  const BlockClass &blocks;
  const Target &target;
  WorkTypes types;
  int64_t members, localElements;
  llvm::DenseMap<std::tuple<mlir::Value, unsigned, int>, Region> regions;
};

/// What a layer takes, whose classes of blocks are worked on one after another.
int64_t countScratchBytes(const RuleStages &stages, const MatrixPlan &plan,
                          const Target &target, WorkTypes types);

/// The elements of a layer's states that do not have the weight's shape.
int64_t countSmallState(const RuleInfo &rule, const MatrixLayout &layout);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_SCRATCH_H
