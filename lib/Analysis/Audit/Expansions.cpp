// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each bucket op stands for the written op that is recorded before it.

#include "Checks.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace dtopt::audit {

static std::optional<GradientVerb> writtenVerb(ExpansionOp record) {
  return llvm::StringSwitch<std::optional<GradientVerb>>(record.getWritten())
      .Case("sync_grads", GradientVerb::Sync)
      .Case("grad_norm", GradientVerb::Norm)
      .Case("scale_grads", GradientVerb::Scale)
      .Case("step", GradientVerb::Step)
      .Case("zero_grads", GradientVerb::Zero)
      .Default(std::nullopt);
}

/// The written op that `op` is a part of, if it is a bucket op.
static std::optional<GradientVerb> verbServedBy(Operation *op) {
  if (isa<ReduceBucketOp>(op))
    return GradientVerb::Sync;
  if (isa<AddSquaresOp, BucketNormOp>(op))
    return GradientVerb::Norm;
  if (isa<ScaleBucketOp>(op))
    return GradientVerb::Scale;
  if (isa<UpdateBucketOp, PublishBucketOp>(op))
    return GradientVerb::Step;
  if (isa<ZeroBucketOp>(op))
    return GradientVerb::Zero;
  return std::nullopt;
}

/// An expansion ends at the first op that could tell it from the written op.
static LogicalResult addExpansions(Block &block,
                                   std::vector<Expansion> &expansions) {
  bool isOpen = false, hasGap = false;
  for (Operation &op : block) {
    if (auto record = dyn_cast<ExpansionOp>(op)) {
      std::optional<GradientVerb> verb = writtenVerb(record);
      if (!verb)
        return fault(record, DiagId::BadPlan)
               << "no gradient op is called " << record.getWrittenAttr();
      expansions.push_back({record, *verb});
      isOpen = true;
      hasGap = false;
    } else if (std::optional<GradientVerb> verb = verbServedBy(&op)) {
      if (!isOpen || expansions.back().verb != *verb)
        return fault(&op, diagIdFor(*verb))
               << "this " << op.getName().stripDialect()
               << " stands for no op that was written here";
      expansions.back().ops.push_back(&op);
      expansions.back().isInterleaved |= hasGap;
    } else if (isa<SyncGradsOp, GradNormOp, ScaleGradsOp, StepOp, ZeroGradsOp>(
                   op)) {
      return error(&op, DiagId::PassOrder)
             << "this op was added after --dtopt-fuse-grad-buffers; start from "
                "the input";
    } else if (isOpen && !isa<WaitBucketOp>(op)) {
      if (isMemoryEffectFree(&op))
        continue;
      // The verifier finds whether a sum passes what it must not.
      isOpen = expansions.back().verb == GradientVerb::Sync &&
               (!isDtoptOp(&op) || isa<AccumulateOp, ReadOp>(op));
      hasGap = true;
    }
  }
  return success();
}

FailureOr<std::vector<Expansion>> findExpansions(const ModuleInfo &moduleInfo) {
  std::vector<Expansion> expansions;
  WalkResult result = moduleInfo.module->walk([&](Block *block) {
    return WalkResult(addExpansions(*block, expansions));
  });
  if (result.wasInterrupted())
    return failure();
  return expansions;
}

} // namespace dtopt::audit
