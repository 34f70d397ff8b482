// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-insert-lr-casts pass: casts each step's learning rate to its
// compute type, and warns of one that has lost precision.

#include "LearningRate.h"
#include "RateSources.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_INSERTLRCASTSPASS
#include "dtopt/Transforms/Passes.h.inc"

/// The compute types of the step's parameters, f32 first.
static SmallVector<FloatType, 2> findComputeTypes(const ModuleInfo &moduleInfo,
                                                  StepOp step) {
  llvm::SmallSetVector<FloatType, 2> types;
  for (const Cohort *cohort : moduleInfo.select(step.getAction()))
    for (const ParamInfo *param : cohort->params)
      types.insert(ParamOp(param->op).getComputeType());
  SmallVector<FloatType, 2> sorted = types.takeVector();
  llvm::sort(sorted, [](FloatType a, FloatType b) {
    return a.getWidth() < b.getWidth();
  });
  return sorted;
}

static void insertCasts(const ModuleInfo &moduleInfo, ArrayRef<StepOp> steps) {
  RateCaster caster(moduleInfo.module);
  for (StepOp step : steps) {
    SmallVector<FloatType, 2> types = findComputeTypes(moduleInfo, step);
    if (step.getRates().size() != types.size())
      step.getRatesMutable().assign(
          SmallVector<Value>(types.size(), step.getRates().back()));
    for (auto [rate, type] : llvm::zip(step.getRatesMutable(), types))
      rate.set(caster.castTo(rate.get(), type));
  }
  caster.eraseLeftovers();
}

static void warnOfNarrowRates(const ModuleInfo &moduleInfo,
                              ArrayRef<StepOp> steps) {
  RateSources sources(moduleInfo);
  DenseSet<Location> warned;
  for (StepOp step : steps) {
    Value narrow = sources.findNarrowSource(step.getRates().back());
    if (!narrow || !warned.insert(narrow.getLoc()).second)
      continue;
    InFlightDiagnostic diagnostic =
        warning(step.getLoc(), DiagId::LrPrecision)
        << "the learning rate of " << printToString(step.getOptimizerAttr())
        << " comes from a value of type " << printToString(narrow.getType())
        << ", and no later cast restores its digits";
    diagnostic.attachNote(narrow.getLoc())
        << "make this f32 or f64, whatever the parameters' type";
  }
}

namespace {

struct InsertLrCasts
    : ModuleInfoPass<impl::InsertLrCastsPassBase<InsertLrCasts>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis>();
    SmallVector<StepOp> steps;
    moduleInfo.module->walk([&](StepOp step) {
      if (!moduleInfo.select(step.getAction()).empty())
        steps.push_back(step);
    });
    insertCasts(moduleInfo, steps);
    warnOfNarrowRates(moduleInfo, steps);
    return success();
  }
};

} // namespace
} // namespace dtopt
