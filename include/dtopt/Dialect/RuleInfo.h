// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the passes know of an optimizer, whichever op declares it.

#ifndef DTOPT_DIALECT_RULEINFO_H
#define DTOPT_DIALECT_RULEINFO_H

#include "dtopt/Dialect/Ops.h"
#include "dtopt/Dialect/RuleShapes.h"

namespace dtopt {

struct RuleInfo {
  struct State {
    llvm::StringRef name;
    RuleShape shape;
  };

  /// `declaration` is `rule` itself, a dtopt.optimizer of it, or an op that it
  /// was built from.
  RuleInfo(mlir::Operation *declaration, RuleOp rule);

  /// How many states have the weight's shape.
  int64_t countDividedStates() const;

  /// The op that parameters name as their optimizer.
  mlir::Operation *op;
  /// Until --dtopt-expand-rules, one that was built is not in the module.
  RuleOp definition;
  llvm::StringRef kind;
  llvm::SmallVector<State, 2> states;
  llvm::SmallVector<Setting, 4> settings;
  /// Whether an element's update depends on its place in a matrix.
  bool seesMatrices = false;
  /// Whether it has a dtopt.matmul.
  bool hasGemm = false;
  std::optional<Orthogonalization> orthogonalization;
};

inline bool isOptimizer(mlir::Operation *op) {
  return llvm::isa<UpdateRuleOpInterface, RuleOp, OptimizerOp>(op);
}

/// Equal for ops that differ only in their names and settings.
std::pair<mlir::OperationName, mlir::Attribute>
formOf(UpdateRuleOpInterface rule);

/// The same arithmetic as a dtopt.rule, which is in no module yet.
mlir::OwningOpRef<RuleOp> buildRule(UpdateRuleOpInterface rule);

} // namespace dtopt

#endif // DTOPT_DIALECT_RULEINFO_H
