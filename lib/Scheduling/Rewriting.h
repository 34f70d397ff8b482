// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the passes that rewrite routines share.

#ifndef DTOPT_LIB_SCHEDULING_REWRITING_H
#define DTOPT_LIB_SCHEDULING_REWRITING_H

#include "Builders.h"
#include "dtopt/Analysis/Analyses.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace dtopt::sched {

/// A pattern that may add kernels to the module.
template <typename Op>
struct RoutinePattern : mlir::OpRewritePattern<Op> {
  RoutinePattern(mlir::MLIRContext *context, Library &library,
                 const Target &target)
      : mlir::OpRewritePattern<Op>(context), library(library), target(target) {}

  Library &library;
  const Target &target;
};

template <typename... Patterns>
void rewriteRoutines(mlir::ModuleOp module) {
  const Target *target = targetOf(module);
  if (!target)
    return;
  Library library(module);
  mlir::RewritePatternSet patterns(module.getContext());
  patterns.add<Patterns...>(module.getContext(), library, *target);
  const mlir::FrozenRewritePatternSet frozen(std::move(patterns));
  for (auto routine : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
    if (routine->hasAttr(kRoutine))
      mlir::walkAndApplyPatterns(routine, frozen);
}

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_REWRITING_H
