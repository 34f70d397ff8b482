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
  return {written, plan.target->wireFor(TransferKind::Reduce, written)};
}

std::optional<std::pair<Wire, Wire>> findWires(const Plan &plan,
                                               Operation *op) {
  auto both = [&](TransferKind kind, Wire written) {
    return std::pair(written, plan.target->wireFor(kind, written));
  };
  if (auto reduce = dyn_cast<ReduceBucketOp>(op))
    return findGradientWires(plan, plan.bucket(reduce.getBucketAttr()));
  if (auto publish = dyn_cast<PublishBucketOp>(op))
    return both(TransferKind::Broadcast,
                {plan.bucket(publish.getBucketAttr()).paramType});
  if (auto communication = dyn_cast<CommunicationOpInterface>(op))
    if (Transfer transfer = communication.getTransfer(); transfer.getType())
      return both(transfer.kind,
                  {transfer.getType().getElementType(), transfer.reduction});
  return std::nullopt;
}

/// Each is null where the written form travels.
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

static LogicalResult legalize(const Model &model, StringRef pass) {
  if (failed(requireEarlier(
          model, pass,
          {attr::kPartition, attr::kTarget, attr::kCommBufferMb})) ||
      failed(verifyWireTypes(model.module)))
    return failure();
  FailureOr<Plan> plan = Plan::read(model);
  if (failed(plan))
    return failure();
  model.module->walk([&](Operation *op) {
    for (auto [name, value] : wireAttributes(*plan, op))
      if (value)
        op->setDiscardableAttr(name, value);
      else
        op->removeDiscardableAttr(name);
  });
  return success();
}

namespace {

struct LegalizeForTarget
    : ModelPass<impl::LegalizeForTargetPassBase<LegalizeForTarget>> {
  LogicalResult run(const Model &model) override {
    return legalize(model, getArgument());
  }
};

} // namespace
} // namespace dtopt
