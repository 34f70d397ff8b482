// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Records communication ops, after the checks that need only one rank.

#include "Tracer.h"

#include "Extents.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

StringRef Message::getName() const { return foreign::nameOf(op); }

std::string Message::describe() const {
  std::string text = getName().str();
  if (tag)
    text += formatv(" with tag {0}", tag->asInteger().value_or(0));
  return text + " in " + group->name();
}

FailureOr<const GroupInfo *> Tracer::enterGroup(Operation *op,
                                                FlatSymbolRefAttr name) {
  const GroupInfo *group = moduleInfo.findGroup(name);
  if (!group)
    return stop({DiagId::BadSymbol, op->getLoc(),
                 printToString(name) + " names no group"});
  if (!group->layout.contains(trace.rank))
    return stop(Finding(DiagId::NotAMember, op->getLoc(),
                        formatv("{0} runs this {1}, but is not in {2}",
                                moduleInfo.describe(trace.rank),
                                foreign::nameOf(op), group->name()))
                    .note(group->op->getLoc(),
                          "add the rank to the group, or narrow the entry's "
                          "dtopt.ranks"));
  return group;
}

Tracer::Results Tracer::runRank(RankOp op) {
  FailureOr<const GroupInfo *> group = enterGroup(op, op.getGroupAttr());
  if (failed(group))
    return failure();
  return Terms{terms.index((*group)->layout.position(trace.rank).value_or(0))};
}

LogicalResult Tracer::checkShapes(const Message &message,
                                  const Transfer &transfer) {
  Location loc = message.op->getLoc();
  // Another dialect has its own constraints on shapes, and its own verifier.
  if (isa<foreign::TransferOp>(message.op))
    return success();
  RankedTensorType result =
      transfer.result ? asTensor(transfer.result.getType()) : nullptr;
  int64_t size = message.group->layout.size(trace.rank);
  auto isMultiple = [&](RankedTensorType whole, RankedTensorType part) {
    // The runtime checks that dynamic rows divide.
    if (whole.isDynamicDim(0) || part.isDynamicDim(0))
      return whole.isDynamicDim(0) && part.isDynamicDim(0);
    return whole.getDimSize(0) % size == 0 &&
           whole.getDimSize(0) / size == part.getDimSize(0);
  };
  if ((message.is(TransferKind::AllGather) &&
       !isMultiple(result, message.type)) ||
      (message.is(TransferKind::ReduceScatter) &&
       !isMultiple(message.type, result)) ||
      (message.is(TransferKind::AllToAll) && !message.type.isDynamicDim(0) &&
       message.type.getDimSize(0) % size != 0))
    return stop(
        {DiagId::ShapeMismatch, loc,
         formatv("this {0} has {1} members at {2}, so it cannot turn "
                 "{3} into {4}: dimension 0 holds one equal part for each",
                 message.describe(), size, moduleInfo.describe(trace.rank),
                 message.type, result)});
  return success();
}

LogicalResult Tracer::checkPeer(const Message &message) {
  Location loc = message.op->getLoc();
  const Term *peer = message.peer;
  // Members compare a root once they are matched, and the runtime checks one
  // that comes from outside. A peer decides which ops match, so it has to be
  // known.
  if (!peer->asInteger() &&
      (message.isPointToPoint() || leaves(peer, Term::Kind::Source).empty())) {
    std::string subject =
        (message.isPointToPoint() ? "the peer of this " : "the root of this ") +
        message.describe();
    Finding unknown(DiagId::Unproven, loc,
                    subject +
                        " cannot be worked out from constants and the rank");
    return stop(peer->divergence > Divergence::PerInstance
                    ? blameDivergence(loc, subject, peer).value_or(unknown)
                    : unknown.dependsOn(peer));
  }
  if (message.tag && (peer->asInteger() < 0 || message.tag->asInteger() < 0))
    return stop(Finding(DiagId::Unproven, loc,
                        formatv("the tag and the peer of this {0} must be "
                                "numbers that follow from constants and the "
                                "rank, and no wildcards",
                                message.getName()))
                    .dependsOn(message.tag));
  int64_t size = message.group->layout.size(trace.rank);
  llvm::SmallSetVector<const Term *, 4> choices;
  choices.insert(peer);
  for (size_t next = 0; next < choices.size(); ++next) {
    const Term *choice = choices[next];
    if (choice->kind == Term::Kind::Select)
      choices.insert_range(llvm::drop_begin(choice->operands));
    if (int64_t position = choice->asInteger().value_or(0);
        position < 0 || position >= size)
      return stop(Finding(DiagId::BadPeer, loc,
                          formatv("{0} names position {1} in this {2}, whose "
                                  "positions are 0 to {3}",
                                  moduleInfo.describe(trace.rank), position,
                                  message.describe(), size - 1))
                      .note(message.group->op->getLoc(),
                            "a root or peer is a position in this group, not a "
                            "rank number")
                      .dependsOn(peer));
  }
  return success();
}

Tracer::Results Tracer::addMessage(CommunicationOpInterface op, Action &batch) {
  Transfer transfer = op.getTransfer();
  FailureOr<const GroupInfo *> group = enterGroup(op, transfer.group);
  if (failed(group))
    return failure();
  Message message{op,
                  transfer.kind,
                  *group,
                  nullptr,
                  transfer.reduction,
                  transfer.getType(),
                  transfer.label};
  if (auto value = dyn_cast_if_present<Value>(transfer.peer))
    message.peer = termOf(value);
  else if (transfer.peer)
    message.peer =
        terms.index(cast<IntegerAttr>(cast<Attribute>(transfer.peer)).getInt());
  if (auto imported = dyn_cast<foreign::TransferOp>(*op)) {
    message.variant = imported.getVariantAttr();
    message.tag = imported.getTag() ? termOf(imported.getTag()) : nullptr;
  }
  if (failed(checkShapes(message, transfer)) ||
      (message.peer && failed(checkPeer(message))))
    return failure();
  auto [extents, isNew] = context.extents.try_emplace(op);
  if (isNew)
    extents->second = findDynamicExtents(transfer);
  for (OpFoldResult extent : extents->second)
    if (auto value = dyn_cast_if_present<Value>(extent))
      message.sizes.push_back(termOf(value));
    else
      message.sizes.push_back(extent ? terms.constant(cast<Attribute>(extent))
                                     : nullptr);

  Terms results;
  for (Value result : op->getResults()) {
    if (result != transfer.result || (!message.is(TransferKind::AllReduce) &&
                                      !message.is(TransferKind::Broadcast) &&
                                      !message.is(TransferKind::AllGather))) {
      results.push_back(privateValue(result, Divergence::PerRank));
      continue;
    }
    message.operand = termOf(transfer.input);
    message.result =
        sharedValue(result, transfer.group, (*group)->layout.leader(trace.rank),
                    advance(*group),
                    message.operand->divergence == Divergence::Unknown
                        ? Divergence::Unknown
                        : Divergence::PerInstance);
    results.push_back(
        context.equalResults.lookup_or(message.result, message.result));
  }
  batch.messages.push_back(std::move(message));
  return results;
}

void Tracer::runToCompletion(Action batch) {
  ++context.records;
  batch.iteration = iteration;
  Action wait{Action::Kind::Wait, batch.op, guard, trace.actions.size()};
  trace.actions.push_back(std::move(batch));
  trace.actions.push_back(std::move(wait));
}

Tracer::Results Tracer::runBlocking(CommunicationOpInterface op) {
  Action batch{Action::Kind::Start, op, guard};
  Results results = addMessage(op, batch);
  if (succeeded(results))
    runToCompletion(std::move(batch));
  return results;
}

Tracer::Results Tracer::runStart(StartOp op) {
  Action batch{Action::Kind::Start, op, guard};
  for (auto member : op.getBody()->getOps<CommunicationOpInterface>()) {
    if (failed(spend(member)))
      return failure();
    Results results = addMessage(member, batch);
    if (failed(results))
      return failure();
    for (auto [result, term] : llvm::zip(member->getResults(), *results))
      values[result] = term;
  }
  context.records += std::max<int64_t>(std::ssize(batch.messages), 1);
  batch.iteration = iteration;
  if (context.launches && batch.messages.size() > 1)
    llvm::append_range(trace.actions,
                       splitIntoLaunches(batch, *context.launches));
  else
    trace.actions.push_back(std::move(batch));
  const Term *future = makeFuture(trace.actions.size() - 1);
  yielded[future] = lookup(op.getBody()->getTerminator()->getOperands());
  return Terms{future};
}

Tracer::Results Tracer::runWait(WaitOp op) {
  const Term *future = termOf(op.getFuture());
  if (future->kind != Term::Kind::Future)
    return stop(Finding(DiagId::Unproven, op.getLoc(),
                        "the verifier cannot tell which batch this waits for")
                    .dependsOn(future));
  auto start = static_cast<size_t>(future->numbers[0]);
  if (!isPending(future))
    return stop(Finding(DiagId::Unwaited, op.getLoc(),
                        moduleInfo.describe(trace.rank) +
                            " waits for this future a second time")
                    .note(start < trace.actions.size()
                              ? trace.actions[start].op->getLoc()
                              : op.getLoc(),
                          "the batch starts here; wait for it exactly once"));
  state.pending.erase(start);
  trace.actions.push_back({Action::Kind::Wait, op, guard, start});
  if (auto known = yielded.find(future); known != yielded.end())
    return known->second;
  return unknownResults(op, {});
}

} // namespace dtopt
