// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What each collective and launch on a path does to its bucket.

#include "Routines.h"
#include "dtopt/Analysis/Target.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt::audit {

using sched::Access;
using sched::BufferKind;
using sched::Flag;
using sched::GroupKind;

/// An exchange among one rank does nothing.
void Path::note(Effect effect) {
  bool isIdle = effect == Effect::SumInNode || effect == Effect::AllGatherInNode
                    ? !flag(Flag::SharesMemory)
                : effect == Effect::SumAcrossNodes ||
                        effect == Effect::AllGatherAcrossNodes
                    ? flag(Flag::OneNode)
                    : effect == Effect::GatherSums && shardSize == 1;
  if (!isIdle)
    effects.push_back(effect);
}

void Path::noteSum(std::optional<GroupKind> group) {
  if (group == GroupKind::Shard)
    note(Effect::SumInNode);
  note(group == GroupKind::Shard || group == GroupKind::AcrossNodes
           ? Effect::SumAcrossNodes
       : group == GroupKind::CoOwners ? Effect::SumAmongCoOwners
                                      : Effect::Other);
}

LogicalResult Path::passBuffer(sched::BufferOp op) {
  Type element = Float64Type::get(op.getContext());
  bool exists = bucket || op.getKind() >= BufferKind::NormParts;
  int64_t tensors = 1;
  if (ParamOp param = bucket ? bucket->params.front()->op : nullptr) {
    BufferKind kind = op.getKind();
    if (kind == BufferKind::Parameters)
      element = param.getTensorType().getElementType();
    else if (kind == BufferKind::Gradients || kind == BufferKind::Terms)
      element = param.getGradientType();
    else if (kind == BufferKind::Master)
      element = param.getStorage().master;
    else if (kind == BufferKind::State)
      element = param.getStorage().state;
    else if (kind == BufferKind::SmallState)
      element = param.getComputeType();
    exists = element &&
             (kind != BufferKind::Rescale || param.getStorage().isRescaled);
    if (kind == BufferKind::State)
      tensors = bucket->declared().rule->countDividedStates();
  }
  if (exists && op.getIndex().value_or(0) < static_cast<uint64_t>(tensors) &&
      op.getType() == MemRefType::get({ShapedType::kDynamic}, element))
    return success();
  return fault(op, DiagId::AuditRoutine)
         << (bucket ? bucket->name() : "a norm") << " has no such buffer "
         << stringifyEnum(op.getKind()) << " of type "
         << printToString(op.getType());
}

/// Whether it exchanges all of a buffer among the owners of its segments, at
/// once or piece by piece.
template <typename Op>
static bool exchangesAll(Op op, BufferKind kind) {
  auto segments = op.getSegments().template getDefiningOp<sched::SegmentsOp>();
  auto loop = op->template getParentOfType<scf::ForOp>();
  return kindOf(op.getBuffer()) == kind &&
         rootOf(op.getBuffer()) == op.getBuffer() &&
         isStorageFloat(op.getWire()) && segments &&
         segments.getKind() == groupOf(op.getGroup()) &&
         (loop ? segments.getFirst() == loop.getInductionVar() &&
                     segments.getCount() == loop.getStep()
               : !segments.getFirst());
}

LogicalResult Path::passCollective(sched::CollectiveOpInterface op) {
  std::optional<GroupKind> group = groupOf(op.getGroup());
  auto sum = dyn_cast<sched::ReduceScatterVOp>(*op);
  bool staysInShard = group != GroupKind::CoOwners &&
                      group != GroupKind::Mesh && !(sum && sum.getCoOwners());
  if (control > (staysInShard ? Divergence::ShardInstances : Divergence::None))
    return fault(op, DiagId::AuditHang)
           << "whether this " << op->getName().stripDialect()
           << " runs may differ among the members of its group";
  SmallVector<Storage, 2> buffers;
  if (isa<sched::BarrierOp>(*op) && group == GroupKind::Node) {
    buffers = {storageOf(BufferKind::Parameters),
               storageOf(BufferKind::Gradients)};
    if (!inFlight.empty())
      return fault(op, DiagId::AuditInFlight)
             << "this barrier starts while a buffer is in flight";
    shared.clear();
    fenced.insert_range(buffers);
  }
  for (Value operand : op->getOperands())
    if (isa<MemRefType>(operand.getType())) {
      if (failed(touch(op, operand)))
        return failure();
      buffers.push_back(storageOf(operand));
    }
  inFlight[op] = buffers;

  auto allGather = dyn_cast<sched::AllGatherVOp>(*op);
  bool isEven =
      bucket && (!bucket->declared().hasLayers() || bucket->allToAll());
  auto goes = [&](BufferKind from, BufferKind to) {
    return buffers.front() == storageOf(from) &&
           buffers.back() == storageOf(to);
  };
  // checkPartials has checked a team's collectives.
  if (auto loop = dyn_cast_if_present<sched::ForEachBatchOp>(batches);
      loop && loop.getLayout() && op->getParentOp() == loop)
    return success();
  if (isa<sched::BarrierOp>(*op)) {
    note(group == GroupKind::Node ? Effect::Barrier : Effect::Other);
  } else if (sum && bucket && exchangesAll(sum, BufferKind::Gradients) &&
             sum.getWire().getIntOrFloatBitWidth() >=
                 sum.getBuffer().getType().getElementTypeBitWidth() &&
             sum.getSizes() == ArrayRef{shardSize, coOwners} &&
             (isEven || !sum.getEven())) {
    noteSum(group);
    if (sum.getCoOwners()) {
      noteSum(groupOf(sum.getCoOwners()));
      note(Effect::GatherAmongCoOwners);
    }
    if (!isEven)
      note(Effect::GatherSums);
  } else if (allGather && exchangesAll(allGather, BufferKind::Parameters) &&
             (group == GroupKind::Shard || group == GroupKind::AcrossNodes)) {
    note(Effect::AllGatherAcrossNodes);
    if (group == GroupKind::Shard)
      note(Effect::AllGatherInNode);
  } else if (auto move = dyn_cast<sched::AllToAllVOp>(*op);
             move && bucket && bucket->allToAll() && async &&
             group == GroupKind::Shard) {
    note(move.getKind() == BufferKind::Gradients ? Effect::GatherSums
                                                 : Effect::ShardParams);
  } else if (isa<sched::AllToAllOp>(*op) && !termsFrom &&
             goes(BufferKind::Gradients, BufferKind::Terms)) {
    termsFrom = group;
  } else if (isa<sched::AllGatherOp>(*op) &&
             goes(BufferKind::Gradients, BufferKind::Gradients)) {
    note(group == GroupKind::CoOwners ? Effect::GatherAmongCoOwners
                                      : Effect::Other);
  } else {
    note(isa<sched::AllReduceOp>(*op) && group == GroupKind::Mesh &&
                 goes(BufferKind::Norm, BufferKind::Norm)
             ? Effect::SumNorm
             : Effect::Other);
  }
  return success();
}

/// How many numbers a kernel may index in a buffer of program memory.
static int64_t countNumbers(Value buffer, const Bucket *bucket) {
  if (buffer != rootOf(buffer))
    return 0;
  std::optional<BufferKind> kind = kindOf(buffer);
  if (kind == BufferKind::Settings || kind == BufferKind::RateFactor) {
    // They are those of the loop's counter.
    if (!buffer.getDefiningOp()->getParentOfType<sched::ForEachCounterOp>())
      return 0;
    return kind == BufferKind::Settings
               ? std::ssize(bucket->declared().rule->settings)
               : 1;
  }
  if (!isa<BlockArgument>(buffer))
    return kind == BufferKind::Factor || kind == BufferKind::NextFactor ? 1 : 0;
  if (cast<MemRefType>(buffer.getType()).getRank() == 0)
    return 1;
  return bucket
             ? integerOf(bucket->op->getAttr(sched::kCounterSize)).value_or(0)
             : 0;
}

/// The loop whose piece the launch goes over, if any.
static sched::ForEachPieceOp piecesOf(sched::LaunchOp launch) {
  auto parts = dyn_cast_if_present<BlockArgument>(launch.getParts());
  return dyn_cast_if_present<sched::ForEachPieceOp>(
      parts ? parts.getOwner()->getParentOp() : nullptr);
}

/// Only a plain copy between the host's storage and the staging buffer counts.
static Effect effectOnPiece(const Use &use, sched::LaunchOp launch) {
  auto store = dyn_cast<sched::StoreOp>(use.op);
  auto load = store ? store.getValue().getDefiningOp<sched::LoadOp>() : nullptr;
  if (!load || load.getElement().getType().getAccess() == use.access)
    return Effect::Other;
  bool isSent = launch.getParts() == piecesOf(launch).getSent();
  return isSent != (use.access == Access::Bucket) ? Effect::Other
         : isSent                                 ? Effect::Pack
                                                  : Effect::Unpack;
}

/// Scratch memory and small state are left to checkBounds.
static bool staysWithin(const Use &use, sched::LaunchOp launch,
                        const Schedule &schedule, const Bucket *bucket) {
  std::optional<BufferKind> kind = kindOf(use.buffer);
  auto slice = use.buffer.getDefiningOp<sched::SliceOp>();
  bool isStaged =
      bucket && kind == BufferKind::Parameters && bucket->declared().isStaged();
  if (piecesOf(launch))
    return isStaged && !slice &&
           (use.access == Access::Bucket || use.access == Access::HostParam);
  // The parts say where their parameter's factors lie.
  if (isa<sched::LookUpOp>(use.op))
    return !slice && kind == BufferKind::Rescale;
  if (use.access == Access::Uniform)
    return static_cast<uint64_t>(
               integerOf(use.op->getAttr("index")).value_or(0)) <
           static_cast<uint64_t>(countNumbers(use.buffer, bucket));
  const ColorInfo *color = bucket ? bucket->declared().color : nullptr;
  bool isHosted =
      color && (kind == BufferKind::Gradients ? color->hasHostGradients
                                              : color->isHosted);
  if (sched::isHosted(use.access))
    return isHosted && !slice &&
           kind == (use.access == Access::HostParam ? BufferKind::Parameters
                                                    : BufferKind::Gradients);
  bool isBucket =
      kind == BufferKind::Parameters || kind == BufferKind::Gradients;
  if (use.access == Access::Bucket ||
      (isHosted && isBucket && !(isStaged && slice)))
    return !isHosted && !slice && isBucket;
  if (use.access == Access::State)
    return !slice && (kind == BufferKind::Master || kind == BufferKind::State);
  if (auto loop = launch->getParentOfType<sched::ForEachBatchOp>();
      loop && loop.getLayout())
    return true;
  if (kind == BufferKind::Norm || kind == BufferKind::NormParts) {
    const Target *target = targetOf(schedule.moduleInfo.module);
    int64_t parts = target && target->kernels == Target::Kernels::Gpu
                        ? sched::kMaxPartials
                        : 1;
    return !slice && !launch.getLength() &&
           use.access == (kind == BufferKind::Norm || launch.getParts()
                              ? Access::Matrix
                              : Access::Whole) &&
           (!launch.getShape() ||
            (!launch.getParts() && !launch.getGrid() &&
             *launch.getShape() == ArrayRef<int64_t>{1, 1, parts}));
  }
  if (use.access != Access::Whole || !launch.getLength() || launch.getParts())
    return false;
  if (kind == BufferKind::Terms)
    return isa<sched::SumRowsOp>(use.op);
  auto size = launch.getLength().getDefiningOp<sched::QueryOp>();
  return isBucket && (slice ? slice.getCount() == launch.getLength()
                            : size && size.getWhat() == sched::Property::Size);
}

LogicalResult Path::passLaunch(sched::LaunchOp launch) {
  SmallVector<Use> uses = schedule.usesOf(launch);
  auto isRemote = [](const Use &use) {
    auto store = dyn_cast<sched::StoreOp>(use.op);
    return isa<sched::TakeOp>(use.op) || (store && store.getNeighbours());
  };
  // No step has been counted, so its guard ends the kernel.
  bool isSkipped =
      isWarmUp && !schedule.find<sched::KernelOp>(launch.getKernelAttr())
                       .getOps<sched::GuardOp>()
                       .empty();
  auto loop = dyn_cast_if_present<sched::ForEachBatchOp>(batches);
  bool sums = false, counted = false, hasMaster = false, hasWeight = false;
  for (const Use &use : uses) {
    if (!staysWithin(use, launch, schedule, bucket))
      return fault(launch, DiagId::AuditRoutine)
             << "this launch may reach beyond a buffer that it finds by "
             << stringifyEnum(use.access);
    if (isSkipped)
      continue;
    if (failed(
            touch(launch, use.buffer, llvm::any_of(uses, [&](const Use &other) {
                    return isRemote(other) &&
                           storageOf(other.buffer) == storageOf(use.buffer);
                  }))))
      return failure();
    std::optional<BufferKind> kind = kindOf(use.buffer);
    bool isIdle = loop && loop.getIdle();
    if (isa<sched::TakeOp, sched::SumRowsOp>(use.op)) {
      sums = true;
      if (isa<sched::SumRowsOp>(use.op))
        noteSum(std::exchange(termsFrom, std::nullopt));
      else if (!isIdle)
        note(kind == BufferKind::Gradients ? Effect::SumInNode : Effect::Other);
    } else if (isa<sched::LoadOp, sched::LookUpOp>(use.op)) {
      continue;
    } else if (isRemote(use)) {
      // This rank's own staging buffer is left out, so nothing else can send
      // it.
      if (piecesOf(launch))
        note(flag(Flag::OneNode) ? effectOnPiece(use, launch) : Effect::Other);
      note(kind == BufferKind::Parameters ? Effect::AllGatherInNode
                                          : Effect::Other);
    } else if (piecesOf(launch)) {
      note(effectOnPiece(use, launch));
    } else if (kind == BufferKind::Parameters) {
      hasWeight = true;
      bool isUpdate =
          loop && !isIdle && launch.getParts() == loop.getParts() &&
          bool(loop.getFirst()) == bool(loop->getParentOfType<scf::ForOp>()) &&
          bool(loop.getLayout()) == bucket->declared().hasLayers();
      if (isUpdate && loop.getLayout())
        writers[loop.getLayoutAttr()].push_back(launch);
      // The blocks and layouts of a bucket make one update.
      if (!isUpdate || !loop.getLayout() || effects.empty() ||
          effects.back() != Effect::Update)
        note(isUpdate ? Effect::Update : Effect::Other);
    } else if (kind == BufferKind::Gradients && !sums) {
      note(loop ? Effect::Zero : Effect::Multiply);
    } else if (kind == BufferKind::NextFactor) {
      note(Effect::NoteFactor);
    } else if (isa<sched::AccumulateOp>(use.op) && kind) {
      note(kind == BufferKind::Norm ? Effect::Total : Effect::AddSquares);
    }
    if (isa<sched::StoreOp>(use.op)) {
      hasMaster |= kind == BufferKind::Master;
      counted |= isa_and_present<sched::ForEachCounterOp>(batches) &&
                 use.buffer == batches->getRegion(0).getArgument(0);
    }
  }
  counts += counted ? (llvm::is_contained(effects, Effect::Update) ? 2 : 1) : 0;
  if (hasWeight &&
      hasMaster != ParamOp(bucket->params.front()->op).hasMasterCopy())
    return fault(launch, DiagId::AuditUpdate)
           << "this launch writes the weights of " << bucket->name()
           << ", but not their master copy";
  if (hasWeight &&
      ParamOp(bucket->params.front()->op).getStorage().isRescaled &&
      llvm::none_of(
          uses, [](const Use &use) { return isa<sched::LookUpOp>(use.op); }))
    return fault(launch, DiagId::AuditUpdate)
           << "this launch writes the weights of " << bucket->name()
           << ", but does not rescale them";
  return success();
}

} // namespace dtopt::audit
