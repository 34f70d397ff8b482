// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-partition-params pass: runs the planner, and records its choices on
// the parameters.

#include "dtopt/Analysis/Planner.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PARTITIONPARAMSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

void writeOwners(const ModuleInfo &moduleInfo, const Assignment &assignment) {
  Builder builder(moduleInfo.module);
  for (const ParamInfo &param : moduleInfo.params) {
    const Cohort &cohort = *param.cohort;
    const auto &[matrix, owners] = assignment[param.index];
    auto write = [&](StringRef name, bool isNeeded, Attribute value) {
      if (isNeeded)
        param.op->setDiscardableAttr(name, value);
      else
        param.op->removeDiscardableAttr(name);
    };
    if (cohort.hasLayers()) {
      write(attr::kOwners, true, builder.getDenseI64ArrayAttr(owners));
      write(attr::kCut, matrix.cut > 1, builder.getI64IntegerAttr(matrix.cut));
      write(attr::kGramRuns, matrix.isGram(),
            builder.getDenseI64ArrayAttr(matrix.runs));
      write(attr::kKeepsSlices, matrix.route == Route::SharedGram,
            builder.getUnitAttr());
      write(attr::kInPlace, matrix.route == Route::InPlace,
            builder.getUnitAttr());
      write(attr::kSpread, matrix.spread > 1,
            builder.getI64IntegerAttr(matrix.spread));
    } else if (cohort.rule) {
      write(attr::kShards, true,
            builder.getI64IntegerAttr(cohort.color->shardSize));
    }
  }
}

void warnOfAmbiguousDivisor(const ModuleInfo &moduleInfo) {
  const ColorInfo *first = nullptr;
  for (const Cohort *cohort :
       moduleInfo.select({GradientVerb::Sync, nullptr})) {
    const ColorInfo *color = cohort->color;
    ColorOp op = color->op;
    if (!op || op.getDivisor() || color->isReduced)
      continue;
    if (!first)
      first = color;
    if (color->syncSize == first->syncSize)
      continue;
    InFlightDiagnostic diagnostic =
        warning(op.getLoc(), DiagId::AmbiguousDivisor)
        << "gradients of @" << op.getSymName() << " are divided by "
        << color->syncSize << " and those of @"
        << ColorOp(first->op).getSymName() << " by " << first->syncSize
        << ", both by default; set 'divisor' to the number of ranks that the "
           "loss is averaged over";
    diagnostic.attachNote(first->op->getLoc()) << "the other color";
    return;
  }
}

struct PartitionParams
    : ModuleInfoPass<impl::PartitionParamsPassBase<PartitionParams>> {
  using ModuleInfoPass::ModuleInfoPass;

  FailureOr<PlannerOptions> readOptions(const ModuleInfo &moduleInfo) {
    auto refuse = [&] { return error(moduleInfo.meshOp, DiagId::BadOption); };
    // The C API lets any number through.
    if (partition > PartitionKind::Size || newtonSchulz > IterationForm::Gram)
      return refuse()
             << "partition or newton-schulz is none of its enum's values";
    PlannerOptions options{.form = newtonSchulz, .cutsMatrices = cutMatrices};
    if (!memoryCapMb.amount)
      return options;
    double megabytes = *memoryCapMb.amount;
    if (megabytes <= 0 || !std::isfinite(std::ldexp(megabytes, 20)))
      return refuse() << "memory-cap-mb is a number of MiB, more than 0, not '"
                      << printToString(memoryCapMb.getValue()) << "'";
    options.memoryCap = std::ldexp(megabytes, 20);
    return options;
  }

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis>();
    FailureOr<PlannerOptions> options = readOptions(moduleInfo);
    if (failed(options))
      return failure();
    ModuleOp module = moduleInfo.module;
    const Target *machine =
        chooseTarget(module, target, moduleInfo.meshOp->getLoc());
    if (!machine)
      return failure();
    DictionaryAttr record = options->record(&getContext());
    if (module->hasAttr(attr::kPartition) && record &&
        PlannerOptions::recordedOn(module).record(&getContext()) != record)
      return error(moduleInfo.meshOp, DiagId::PassOrder)
             << "--" << getArgument()
             << " has already run; start from the input to use " << record;
    bool isByCost = partition == PartitionKind::Cost;
    return decideOnce(
        moduleInfo, attr::kPartition,
        StringAttr::get(&getContext(), isByCost ? "cost" : "size"), [&] {
          warnOfAmbiguousDivisor(moduleInfo);
          CostModel costs(moduleInfo, *machine);
          writeOwners(moduleInfo, isByCost ? assignByCost(costs, *options)
                                           : assignBySize(costs, *options));
          if (record)
            module->setAttr(attr::kPlanner, record);
          if (target != TargetKind::OfModule && !module->hasAttr(attr::kTarget))
            recordPlannedTarget(module, machine);
          return success();
        });
  }
};

} // namespace
} // namespace dtopt
