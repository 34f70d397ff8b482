// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows routines along one path, and lists their effects. On the way, futures
// end once, no buffer is touched in flight, and work in neighbours' memory lies
// between barriers.

#include "Routines.h"
#include "dtopt/Analysis/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt::audit {

using sched::BufferKind;
using sched::Flag;
using sched::GroupKind;

constexpr int64_t kMaxChoices = 12, kMaxDepth = 64, kMaxOps = 1 << 24;

Path::Path(const Schedule &schedule, const Bucket *bucket,
           std::vector<bool> &choices)
    : schedule(schedule), bucket(bucket), choices(choices) {
  if (!bucket)
    return;
  shardSize = bucket->declared().color->shardSize;
  coOwners = bucket->declared().color->syncSize / shardSize;
  flag(Flag::SharesMemory) =
      shardSize > 1 && sharesMemory(schedule.moduleInfo.module) && choose();
  flag(Flag::OneNode) =
      shardSize == 1 || (flag(Flag::SharesMemory) && choose());
}

LogicalResult Path::forEach(const Schedule &schedule, const Bucket *bucket,
                            function_ref<LogicalResult(Path &)> follow) {
  for (std::vector<bool> choices;; choices.back() = true) {
    Path path(schedule, bucket, choices);
    if (failed(follow(path)))
      return failure();
    while (!choices.empty() && choices.back())
      choices.pop_back();
    if (choices.empty())
      return success();
  }
}

bool Path::choose() {
  if (chosen == choices.size())
    choices.push_back(false);
  return choices[chosen++];
}

LogicalResult Path::run(Operation *user, StringRef role, ArrayRef<Type> scalars,
                        ArrayRef<BufferKind> mayKeep) {
  SmallVector<Type> types = {sched::BucketType::get(user->getContext())};
  for (Type scalar : scalars)
    types.push_back(MemRefType::get({}, scalar));
  auto type = FunctionType::get(user->getContext(), types, {});
  auto routine = schedule.find<func::FuncOp>(user->getAttr(role));
  if (!routine || routine.isExternal() || !routine->hasAttr(sched::kRoutine) ||
      routine.getFunctionType() != type)
    return fault(user, DiagId::AuditRoutine)
           << role << " must name a routine of type " << printToString(type);
  fenced.clear();
  if (failed(follow(routine.getBody(), Divergence::None)))
    return failure();
  for (Storage kept : inFlight.lookup(nullptr))
    if (!llvm::is_contained(mayKeep, static_cast<BufferKind>(kept.first)))
      return fault(routine, DiagId::AuditInFlight)
             << "this routine keeps a future that no wait_bucket is there for";
  if (!shared.empty())
    return fault(routine, DiagId::AuditInFlight)
           << "no barrier follows this routine's work in neighbours' memory";
  return success();
}

LogicalResult Path::follow(Region &region, Divergence divergence) {
  llvm::SaveAndRestore guarded(control, std::max(control, divergence));
  llvm::SaveAndRestore deeper(depth, depth + 1);
  for (Operation &op : region.getOps()) {
    if (!region.hasOneBlock() || depth > kMaxDepth || ++passed > kMaxOps ||
        chosen > kMaxChoices)
      return fault(&op, DiagId::AuditRoutine)
             << "this routine jumps, or has more paths than the audit follows";
    if (failed(pass(&op)))
      return failure();
  }
  for (Operation *start : llvm::make_first_range(inFlight))
    if (start && start->getParentRegion() == &region)
      return fault(start, DiagId::AuditInFlight)
             << "on some path, this is neither waited for nor kept";
  return success();
}

void Path::evaluate(Operation *op) {
  Known known{Divergence::None};
  SmallVector<Attribute> form = {op->getName().getIdentifier(),
                                 op->getAttrDictionary()};
  SmallVector<APInt, 2> given;
  for (Value operand : op->getOperands()) {
    if (isa<sched::BucketType>(operand.getType()))
      continue;
    Known input = values.lookup(operand);
    known.divergence = std::max(known.divergence, input.divergence);
    form.push_back(input.form);
    if (input.number &&
        (operand.getType().isIndex() || operand.getType().isInteger(1)))
      given.emplace_back(operand.getType().isIndex() ? 64 : 1, *input.number);
  }
  Value result = op->getResult(0);
  bool isCondition = result.getType().isInteger(1);
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (auto read = dyn_cast<sched::FlagOp>(op)) {
    known.number = flag(read.getFlag());
    if (read.getFlag() == Flag::SharesMemory || read.getFlag() == Flag::OneNode)
      known.divergence =
          coOwners > 1 ? Divergence::ShardInstances : Divergence::None;
    else if (read.getFlag() != Flag::Begun)
      known.divergence = Divergence::Ranks;
    form.push_back(BoolAttr::get(op->getContext(), flag(read.getFlag())));
  } else if (isa<sched::TakeTurnOp>(op)) {
    known = {.number = std::exchange(isFirstInCohort, false)};
  } else if (auto position = dyn_cast<sched::PositionOp>(op)) {
    known = {.number = groupOf(position.getGroup()) == GroupKind::CoOwners
                           ? amongCoOwners
                           : std::nullopt};
  } else if (!isa<sched::QueryOp>(op) &&
             !isa_and_present<arith::ArithDialect>(op->getDialect())) {
    known = {};
  } else if (std::optional<int64_t> number = getConstantIntValue(result)) {
    known.number = isCondition ? *number & 1 : *number;
  } else if (given.size() == 2 && compare) {
    known.number =
        arith::applyCmpPredicate(compare.getPredicate(), given[0], given[1]);
  } else if (given.size() == 2 &&
             isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    known.number = (isa<arith::AndIOp>(op)  ? given[0] & given[1]
                    : isa<arith::OrIOp>(op) ? given[0] | given[1]
                                            : given[0] ^ given[1])
                       .getZExtValue();
  }
  if (known.divergence != Divergence::Ranks)
    known.form = ArrayAttr::get(op->getContext(), form);
  if (isCondition && !known.number) {
    if (!known.form || !conditions.contains(known.form))
      conditions[known.form] = choose();
    known.number = conditions[known.form];
  }
  values[result] = known;
}

LogicalResult Path::touch(Operation *op, Value buffer, bool inNeighbours) {
  Storage storage = storageOf(buffer);
  inNeighbours &= flag(Flag::SharesMemory);
  for (auto &[start, buffers] : inFlight)
    if ((!start || start != async) && llvm::is_contained(buffers, storage))
      return fault(op, DiagId::AuditInFlight)
             << "this " << op->getName().stripDialect()
             << " touches a buffer that is in flight";
  if (async)
    inFlight[async].push_back(storage);
  if (inNeighbours ? !fenced.contains(storage) : shared.contains(storage))
    return fault(op, DiagId::AuditInFlight)
           << "no barrier keeps this " << op->getName().stripDialect()
           << " apart from the neighbours' work in its buffer";
  if (inNeighbours)
    shared.insert(storage);
  else
    fenced.erase(storage);
  return success();
}

LogicalResult Path::pass(Operation *op) {
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Known condition = values.lookup(branch.getCondition());
    if (branch.getNumResults() == 0 && condition.number)
      return follow(op->getRegion(*condition.number ? 0 : 1),
                    condition.divergence);
  } else if (auto call = dyn_cast<func::CallOp>(op)) {
    // Only the bucket and the op's scalars are passed on.
    auto callee = schedule.find<func::FuncOp>(call.getCalleeAttr());
    if (callee && !callee.isExternal() && call.getNumResults() == 0 &&
        llvm::all_of(call.getOperands(), [](Value operand) {
          return isa<BlockArgument>(operand) &&
                 isa<func::FuncOp>(operand.getParentBlock()->getParentOp());
        }))
      return follow(callee.getBody(), Divergence::None);
  } else if (isa<scf::ForOp, sched::ForEachBatchOp, sched::ForEachCounterOp,
                 sched::ForEachSegmentOp>(op)) {
    if (op->getNumResults() == 0)
      return passLoop(op);
  } else if (auto pieces = dyn_cast<sched::ForEachPieceOp>(op)) {
    return passPieces(pieces);
  } else if (isa<sched::AsyncOp>(op)) {
    llvm::SaveAndRestore queued(async, op);
    inFlight[op] = {};
    return follow(op->getRegion(0), Divergence::None);
  } else if (auto collective = dyn_cast<sched::CollectiveOpInterface>(op)) {
    return passCollective(collective);
  } else if (isa<sched::WaitOp, sched::KeepOp>(op)) {
    Operation *start = op->getOperand(0).getDefiningOp();
    if (!start || !inFlight.contains(start))
      return fault(op, DiagId::AuditInFlight)
             << "this future has been waited for or kept before";
    SmallVector<Storage, 2> buffers = inFlight.lookup(start);
    inFlight.erase(start);
    auto keep = dyn_cast<sched::KeepOp>(op);
    if (!keep)
      return success();
    // Only the queue's own later work touches the terms.
    for (Storage storage : buffers)
      if (storage != storageOf(keep.getKind()) &&
          storage != storageOf(BufferKind::Terms))
        return fault(op, DiagId::AuditInFlight)
               << "this future is kept with another buffer than its own";
    inFlight[nullptr].push_back(storageOf(keep.getKind()));
    return success();
  } else if (auto set = dyn_cast<sched::SetFlagOp>(op)) {
    Flag which = set.getFlag();
    if (which == Flag::Cleared || which == Flag::Scaled)
      note(which == Flag::Cleared ? Effect::Zero : Effect::MarkScaled);
    else if (which != Flag::Begun || control != Divergence::None)
      return fault(op, DiagId::AuditRoutine)
             << "this flag is the runtime's, or must be set on all replicas";
    flag(which) = true;
    return success();
  } else if (auto launch = dyn_cast<sched::LaunchOp>(op)) {
    return passLaunch(launch);
  } else if (auto buffer = dyn_cast<sched::BufferOp>(op)) {
    return passBuffer(buffer);
  } else if (auto zero = dyn_cast<sched::ZeroOp>(op);
             zero &&
             !rootOf(zero.getBuffer()).getDefiningOp<sched::ScratchOp>()) {
    // After a sum, neighbours have zeroed all but this rank's segments.
    bool isAll =
        zero.getBuffer() == rootOf(zero.getBuffer()) ||
        (flag(Flag::SharesMemory) && (flag(Flag::Synced) || flag(Flag::Begun)));
    note(kindOf(zero.getBuffer()) != BufferKind::Gradients ? Effect::Other
         : isAll                                           ? Effect::Zero
                                                           : Effect::ZeroPart);
    return touch(op, zero.getBuffer());
  } else if (isa<sched::ZeroOp, sched::GemmOp, sched::MirrorOp,
                 sched::OrthogonalizeOp>(op)) {
    return success(llvm::all_of(op->getOperands(), [&](Value operand) {
      return succeeded(touch(op, operand));
    }));
  } else if (op->hasTrait<OpTrait::IsTerminator>() || isa<sched::SliceOp>(op)) {
    return success();
  } else if (isa<sched::ScratchOp>(op)) {
    if (auto loop = op->getParentOfType<sched::ForEachBatchOp>();
        loop && loop.getLayout())
      return success();
  } else if (op->getNumResults() == 1 && op->getNumRegions() == 0 &&
             (isa_and_present<sched::DtschedDialect>(op->getDialect()) ||
              (op->getResult(0).getType().isIntOrIndexOrFloat() &&
               (isPure(op) || isa<RankOp>(op) ||
                isa_and_present<arith::ArithDialect>(op->getDialect()))))) {
    evaluate(op);
    return success();
  }
  return fault(op, DiagId::AuditRoutine)
         << "the audit cannot follow this " << op->getName() << " in a routine";
}

/// Whether each round has its own piece of the bucket's segments.
static bool goesOverPieces(scf::ForOp loop) {
  return isZeroInteger(loop.getLowerBound()) &&
         llvm::any_of(loop.getOps<sched::SegmentsOp>(),
                      [&](sched::SegmentsOp op) {
                        return op.getFirst() == loop.getInductionVar() &&
                               op.getCount() == loop.getStep();
                      });
}

/// It has at least one round. A second shows what each leaves to the next.
LogicalResult Path::passPieces(sched::ForEachPieceOp loop) {
  if (isWarmUp)
    return fault(loop, DiagId::AuditRoutine)
           << "the host has given no addresses when the job is created";
  note(Effect::EachPiece);
  if (failed(follow(loop.getRegion(), Divergence::None)))
    return failure();
  llvm::SaveAndRestore once(effects);
  return follow(loop.getRegion(), Divergence::None);
}

LogicalResult Path::passLoop(Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  Divergence divergence = Divergence::None;
  // A team goes over the same batches, and only it communicates there.
  if (!isa<sched::ForEachBatchOp>(loop))
    for (Value bound : loop->getOperands())
      divergence = std::max(divergence, values.lookup(bound).divergence);
  llvm::SaveAndRestore inside(
      batches, isa<sched::ForEachBatchOp, sched::ForEachCounterOp>(loop)
                   ? loop
                   : batches);
  size_t futures = inFlight.size();
  auto barriers = llvm::count(effects, Effect::Barrier);
  // A second round shows what is done more than once.
  for (int rounds = counted && !goesOverPieces(counted) ? 2 : 1; rounds > 0;
       --rounds)
    if (failed(follow(loop->getRegion(0), divergence)))
      return failure();
  if (inFlight.size() == futures &&
      llvm::count(effects, Effect::Barrier) == barriers)
    return success();
  return fault(loop, DiagId::AuditInFlight)
         << "this loop may have no round or several, but has a barrier, or "
            "ends a future from outside";
}

} // namespace dtopt::audit
