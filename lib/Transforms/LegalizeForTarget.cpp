// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-legalize-for-target pass: records the type and the reduction that
// each transfer uses on the wire.

#include "dtopt/Transforms/Legalization.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_LEGALIZEFORTARGETPASS
#include "dtopt/Transforms/Passes.h.inc"

std::pair<Wire, Wire> findGradientWires(const Plan &plan,
                                        const Bucket &bucket) {
  Wire written{bucket.gradientType, Reduction::Sum};
  if (plan.target->sumsByAllToAll(*bucket.slots.front().param))
    return {written, written};
  return {written, plan.target->wireFor(TransferKind::Reduce, written,
                                        bucket.cohort->color->termsOfSum())};
}

static int64_t largestInstance(const GroupInfo *group) {
  int64_t size = group ? group->layout.commonSize().value_or(0) : 1;
  if (size == 0)
    for (const std::vector<Rank> &members : group->layout.getLists())
      size = std::max<int64_t>(size, std::ssize(members));
  return size;
}

std::optional<std::pair<Wire, Wire>> findWires(const Plan &plan,
                                               Operation *op) {
  auto both = [&](TransferKind kind, Wire written, int64_t terms = 1) {
    return std::pair(written, plan.target->wireFor(kind, written, terms));
  };
  if (auto reduce = dyn_cast<ReduceBucketOp>(op))
    return findGradientWires(plan, plan.bucket(reduce.getBucketAttr()));
  if (auto gather = dyn_cast<PublishBucketOp>(op))
    return both(TransferKind::Broadcast,
                {plan.bucket(gather.getBucketAttr()).paramType});
  if (auto communication = dyn_cast<CommunicationOpInterface>(op))
    if (Transfer transfer = communication.getTransfer(); transfer.getType())
      return both(transfer.kind,
                  {transfer.getType().getElementType(), transfer.reduction},
                  largestInstance(plan.moduleInfo->findGroup(transfer.group)));
  return std::nullopt;
}

/// Each is null where the op's own type or reduction can go on the wire.
static std::array<std::pair<StringRef, Attribute>, 2>
wireAttributes(const Plan &plan, Operation *op) {
  auto [written, wire] = findWires(plan, op).value_or(std::pair<Wire, Wire>());
  Attribute type, reduction;
  if (wire.type != written.type)
    type = TypeAttr::get(wire.type);
  if (wire.reduction != written.reduction)
    reduction =
        StringAttr::get(op->getContext(), stringifyReduction(*wire.reduction));
  return {{{attr::kWireType, type}, {attr::kWireReduction, reduction}}};
}

bool isLegalized(const Plan &plan, Operation *op) {
  return llvm::all_of(wireAttributes(plan, op), [&](auto needed) {
    return op->getDiscardableAttr(needed.first) == needed.second;
  });
}

static void legalize(const Plan &plan) {
  plan.moduleInfo->module->walk([&](Operation *op) {
    for (auto [name, value] : wireAttributes(plan, op))
      if (value)
        op->setDiscardableAttr(name, value);
      else
        op->removeDiscardableAttr(name);
  });
}

namespace {

struct LegalizeForTarget
    : ModuleInfoPass<impl::LegalizeForTargetPassBase<LegalizeForTarget>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (failed(requireEarlier(
            moduleInfo, getArgument(),
            {attr::kPartition, attr::kTarget, attr::kCommBufferMb})) ||
        failed(verifyWireTypes(moduleInfo.module)))
      return failure();
    const Plan *plan = getPlan();
    if (plan)
      legalize(*plan);
    return success(plan != nullptr);
  }
};

} // namespace
} // namespace dtopt
