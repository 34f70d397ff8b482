// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows an op on a bucket into its routine, and records the collectives
// there.
//
// A team, a node or a set of co-owners is some members of a declared group, and
// that group's whole instance stands for it. Likewise one round on all members
// stands for a loop over batches or pieces. That proves what is needed: the
// instance comes there together, and no member's collectives depend on its
// place. Teams that overlap cannot wait for each other, since batches have one
// order. So the work does not grow with the owners.

#include "Tracer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

LogicalResult Tracer::runRoutine(Operation *op, FunctionOpInterface routine,
                                 const Cohort *cohort) {
  if (!context.reach.matters(routine))
    return success();
  llvm::SaveAndRestore frame(values, decltype(values)());
  llvm::SaveAndRestore running(bucketOp, op);
  llvm::SaveAndRestore bucket(bucketCohort, cohort);
  return runRegion(routine.getFunctionBody(), {});
}

const GroupInfo *Tracer::findEnclosing(sched::GroupKind kind) const {
  if (kind == sched::GroupKind::Mesh || !bucketCohort)
    return &moduleInfo.world();
  const ColorInfo &color = *bucketCohort->color;
  return kind == sched::GroupKind::CoOwners ? color.sync : color.shard;
}

const Term *Tracer::agreedValue(Operation *op, const GroupInfo *among) {
  Builder builder(op);
  Attribute tag = builder.getArrayAttr(
      {op->getAttrDictionary(), builder.getIndexAttr(among->index)});
  return sharedValue(op->getResult(0), tag, among->layout.leader(trace.rank),
                     {}, Divergence::PerInstance);
}

/// Of a buffer, for one layer.
static RankedTensorType typeOnWire(Operation *op) {
  auto buffer = dyn_cast<MemRefType>(op->getOperand(0).getType());
  if (!buffer)
    return nullptr;
  auto wire = op->getAttrOfType<TypeAttr>("wire");
  return RankedTensorType::get(
      llvm::filter_to_vector(buffer.getShape(), ShapedType::isStatic),
      wire ? wire.getValue() : buffer.getElementType());
}

static decltype(Message::kind) kindOf(Operation *op) {
  using Kind = decltype(Message::kind);
  return TypeSwitch<Operation *, Kind>(op)
      .Case([](sched::ReduceScatterVOp) { return GradientVerb::Sync; })
      .Case([](sched::AllGatherVOp) { return GradientVerb::GatherParams; })
      .Case([](sched::AllReduceOp) { return TransferKind::AllReduce; })
      .Case([](sched::AllGatherOp) { return TransferKind::AllGather; })
      .Case<sched::AllToAllOp, sched::AllToAllVOp>(
          [](Operation *) { return TransferKind::AllToAll; })
      .Default([](Operation *) { return TransferKind::Barrier; });
}

/// Matched ops of one type must also be on the same buffer.
static std::string describeBuffer(Value buffer) {
  while (auto slice = buffer.getDefiningOp<sched::SliceOp>())
    buffer = slice.getSource();
  if (auto view = buffer.getDefiningOp<sched::ScratchOp>())
    return "scratch at " + std::to_string(view.getOffset());
  auto named = buffer.getDefiningOp<sched::BufferOp>();
  return named ? stringifyEnum(named.getKind()).str() : "another buffer";
}

/// Whether the sizes of its buffers and segments are made only of what all
/// members agree on.
static bool hasAgreedSizes(Operation *op) {
  llvm::SmallSetVector<Value, 8> sources;
  for (Value operand : op->getOperands())
    if (isa<MemRefType, sched::SegmentsType>(operand.getType()))
      sources.insert(operand);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value value = sources[next];
    Operation *source = value.getDefiningOp();
    if (auto slice = dyn_cast_if_present<sched::SliceOp>(source))
      sources.insert(slice.getCount());
    else if (scf::ForOp loop = scf::getForInductionVarOwner(value))
      sources.insert_range(
          std::array<Value, 2>{loop.getLowerBound(), loop.getStep()});
    else if (isa_and_present<sched::SegmentsOp>(source))
      sources.insert_range(source->getOperands().drop_front());
    else if (source &&
             isa_and_present<arith::ArithDialect>(source->getDialect()))
      sources.insert_range(source->getOperands());
    else if (!isa_and_present<sched::QueryOp, sched::CountOp, sched::BufferOp,
                              sched::ScratchOp, sched::OrthogonalizeOp>(source))
      return false;
  }
  return true;
}

/// Null unless the loop's teams lie within one declared group.
static const GroupInfo *groupOfTeams(sched::ForEachBatchOp loop,
                                     const Cohort *cohort) {
  if (!loop || !loop.getLayoutAttr() || !cohort)
    return nullptr;
  return cohort->sliceGroup ? cohort->sliceGroup : cohort->color->shard;
}

static std::string describeBatches(sched::ForEachBatchOp loop) {
  return (loop.getIdle() ? "idle " : "") + loop.getLayout()->str();
}

/// A back end may block where a collective starts, so each is taken to.
static Action startOf(Message message, const Term *guard,
                      const Cohort *cohort) {
  if (cohort)
    message.cohorts = DenseI32ArrayAttr::get(
        message.op->getContext(), static_cast<int32_t>(cohort->index));
  return {.kind = Action::Kind::Start,
          .op = message.op,
          .guard = guard,
          .messages = {message},
          .takesAllQueues = !cohort || !cohort->color->op};
}

Tracer::Results Tracer::runCollective(sched::CollectiveOpInterface op) {
  if (!hasAgreedSizes(op))
    return stop({DiagId::Unproven, op->getLoc(),
                 "the sizes of this collective may differ among its members"});
  SmallVector<Value, 2> groups = {op.getGroup()};
  if (auto sum = dyn_cast<sched::ReduceScatterVOp>(*op);
      sum && sum.getCoOwners())
    groups.push_back(sum.getCoOwners());
  for (Value group : groups) {
    Message message{.op = op, .kind = kindOf(op), .type = typeOnWire(op)};
    auto loop = op->getParentOfType<sched::ForEachBatchOp>();
    std::string label;
    if (auto named = group.getDefiningOp<sched::GroupOp>()) {
      message.group = findEnclosing(named.getKind());
      label = stringifyEnum(named.getKind());
    } else if (const GroupInfo *teams = groupOfTeams(loop, bucketCohort)) {
      message.group = group == loop.getTeam()
                          ? teams
                          : findEnclosing(sched::GroupKind::CoOwners);
      label = describeBatches(loop);
    } else {
      return stop({DiagId::Unproven, op->getLoc(),
                   "the verifier cannot tell which ranks this group has"});
    }
    for (Value operand : op->getOperands())
      if (isa<MemRefType>(operand.getType()))
        label += ", " + describeBuffer(operand);
      else if (auto segments = operand.getDefiningOp<sched::SegmentsOp>())
        label += (segments.getFirst() ? " by pieces of " : " by ") +
                 stringifyEnum(segments.getKind()).str();
    message.label = StringAttr::get(op->getContext(), label);
    runToCompletion(startOf(message, guard, bucketCohort));
  }
  return Terms{privateValue(op->getResult(0), Divergence::PerRank)};
}

Tracer::Results Tracer::runScheduled(Operation *op) {
  using sched::Flag;
  using sched::GroupKind;
  if (auto collective = dyn_cast<sched::CollectiveOpInterface>(op))
    return runCollective(collective);
  if (isa<sched::QueryOp>(op))
    return Terms{agreedValue(op, findEnclosing(GroupKind::CoOwners))};
  if (auto flag = dyn_cast<sched::FlagOp>(op)) {
    if (flag.getFlag() == Flag::Begun)
      return Terms{agreedValue(op, findEnclosing(GroupKind::CoOwners))};
    if (flag.getFlag() == Flag::SharesMemory || flag.getFlag() == Flag::OneNode)
      return Terms{agreedValue(op, findEnclosing(GroupKind::Shard))};
  }
  auto loop = dyn_cast<sched::ForEachBatchOp>(op);
  if (isa<sched::AsyncOp, sched::ForEachPieceOp>(op) ||
      (loop && !loop.getFirst())) {
    size_t before = trace.actions.size();
    if (failed(runRegion(op->getRegion(0), {})))
      return failure();
    // One round stands for all only if members end it at the same point.
    SetVector<const GroupInfo *> used;
    if (groupOfTeams(loop, bucketCohort))
      for (const Action &action : ArrayRef(trace.actions).drop_front(before))
        for (const Message &message : action.messages)
          used.insert(message.group);
    for (const GroupInfo *group : used)
      runToCompletion(
          startOf({.op = op,
                   .kind = TransferKind::Barrier,
                   .group = group,
                   .label = StringAttr::get(op->getContext(),
                                            "end of " + describeBatches(loop))},
                  guard, bucketCohort));
  } else if (context.reach.findActing(op)) {
    return runForeign(op);
  }
  return llvm::map_to_vector<4>(op->getResults(), [&](Value result) {
    return privateValue(result, Divergence::PerRank);
  });
}

} // namespace dtopt
