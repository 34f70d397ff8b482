// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Divides a rule into the loops over elements that carry it out.
//
// A value's *stage* is the most aggregates and GEMMs on a path to it. Each
// stage has one loop for each shape, and then its GEMMs. A later loop computes
// a value again if what it is made of is still there, and otherwise the value
// is *spilled* to scratch memory. State of the weight's shape is written as
// early as it can be. Other state and the weight are written last, and so is
// all state if storing it loses bits.

#ifndef DTOPT_ANALYSIS_RULESTAGES_H
#define DTOPT_ANALYSIS_RULESTAGES_H

#include "dtopt/Dialect/ModuleInfo.h"
#include "llvm/ADT/SetVector.h"

#include <map>

namespace dtopt {

class RuleStages {
public:
  struct Loop {
    /// The shape in which its values lie in memory.
    RuleShape space;
    llvm::SmallSetVector<mlir::Value, 2> spilled;
    /// Also a dtopt.orthogonalize, for the norm of its input.
    llvm::SmallVector<mlir::Operation *, 2> aggregates;
    llvm::SmallVector<unsigned, 2> states;
    bool writesWeight = false;
  };
  struct Stage {
    /// Larger shapes first, since they read the state of smaller ones.
    llvm::SmallVector<Loop, 1> loops;
    /// dtopt.matmul and dtopt.orthogonalize.
    llvm::SmallVector<mlir::Operation *, 1> gemms;
  };

  RuleStages(RuleOp rule, bool roundsState);

  bool isTransposed(mlir::Value value) const {
    return transposed.contains(value);
  }
  RuleShape spaceOf(mlir::Value value) const {
    return RuleShape::of(value).transposed(isTransposed(value));
  }
  /// The value whose memory an operand of a GEMM is, up to transposes.
  static mlir::Value rootOf(mlir::Value operand);

  /// The state that holds `value` when `stage` begins, if any.
  std::optional<unsigned> findInState(mlir::Value value, unsigned stage) const;
  bool isInScratch(mlir::Value value, unsigned stage) const {
    return spilled.contains(value) && stageOf(value) < stage;
  }
  mlir::Value newWeight() const { return results.front(); }
  mlir::Value newState(unsigned index) const { return results[index + 1]; }

  RuleOp rule;
  llvm::SmallVector<StateOp> states;
  std::vector<Stage> stages;
  /// The f64 values that loops use and that follow from the rate, the step
  /// count and the settings. They are worked out once a step.
  llvm::SetVector<mlir::Value> stepScalars;

private:
  void assignStages();
  unsigned stageOf(mlir::Value value) const { return numbers.lookup(value); }
  Loop &loopFor(unsigned stage, RuleShape space);
  bool isAvailable(mlir::Value value, unsigned stage);
  void need(mlir::Value value, unsigned stage);
  void spill(mlir::Value value);
  void addBarrier(mlir::Operation *op);

  llvm::SmallVector<mlir::Value> results;
  llvm::DenseMap<mlir::Value, unsigned> numbers;
  /// By state.
  llvm::SmallVector<unsigned> writingStages;
  llvm::DenseSet<mlir::Value> transposed, spilled, constant, perStep;
  llvm::DenseSet<mlir::Operation *> barriers;
  llvm::DenseSet<std::pair<mlir::Value, unsigned>> needed;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, bool> available;
};

/// Divides each rule when it is first asked for.
class StagedRules {
public:
  const RuleStages &of(const ParamInfo &param);

private:
  std::map<std::pair<mlir::Operation *, bool>, RuleStages> known;
};

/// An op's operands, and the values from outside that its region uses.
llvm::SetVector<mlir::Value> inputsOf(mlir::Operation *op);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_RULESTAGES_H
