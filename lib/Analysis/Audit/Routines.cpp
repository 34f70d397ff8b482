// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// On every path, the routines of an op on a bucket do what the op stands for.
// Buckets that are alike and have the same routines are followed once.

#include "Routines.h"

#include <map>

using namespace mlir;

namespace dtopt::audit {

using sched::BufferKind;
using sched::Flag;

Value rootOf(Value buffer) {
  while (true) {
    if (auto slice = buffer.getDefiningOp<sched::SliceOp>())
      buffer = slice.getSource();
    else if (auto op = buffer.getDefiningOp<sched::OrthogonalizeOp>())
      buffer = op.getRuns().size() % 2 == 0 ? op.getInput() : op.getSpare();
    else
      return buffer;
  }
}

std::optional<BufferKind> kindOf(Value buffer) {
  auto op = rootOf(buffer).getDefiningOp<sched::BufferOp>();
  return op ? std::optional(op.getKind()) : std::nullopt;
}

std::optional<sched::GroupKind> groupOf(Value group) {
  auto op = group.getDefiningOp<sched::GroupOp>();
  return op ? std::optional(op.getKind()) : std::nullopt;
}

SmallVector<Use> Schedule::usesOf(sched::LaunchOp launch) const {
  SmallVector<Use> uses;
  for (Operation &op : find<sched::KernelOp>(launch.getKernelAttr()).getOps())
    for (Value operand : op.getOperands())
      if (auto element = dyn_cast<sched::ElementType>(operand.getType()))
        uses.push_back(
            {&op,
             launch.getArguments()[cast<BlockArgument>(operand).getArgNumber()],
             element.getAccess()});
  return uses;
}

static std::string formatEffects(ArrayRef<Effect> effects) {
  static constexpr std::array kNames = {"sum in the node",
                                        "sum across nodes",
                                        "sum among co-owners",
                                        "gather among co-owners",
                                        "give sums to owners",
                                        "update",
                                        "for each piece",
                                        "pack",
                                        "take parameters from owners",
                                        "all-gather across nodes",
                                        "all-gather in the node",
                                        "unpack",
                                        "zero",
                                        "zero a part",
                                        "multiply",
                                        "note the factor",
                                        "mark as scaled",
                                        "add squares",
                                        "add up",
                                        "sum over the mesh",
                                        "barrier",
                                        "something else"};
  return "[" +
         llvm::join(
             llvm::map_range(effects,
                             [](Effect effect) -> StringRef {
                               return kNames[static_cast<size_t>(effect)];
                             }),
             ", ") +
         "]";
}

/// Reports a difference under `id`, or under AuditSum if it is in the sum.
static LogicalResult expect(Path &path, Operation *op, DiagId id,
                            ArrayRef<Effect> expected,
                            ArrayRef<Effect> ignored = {}) {
  auto effects = llvm::filter_to_vector(path.effects, [&](Effect effect) {
    return !llvm::is_contained(ignored, effect);
  });
  if (effects == expected)
    return success();
  auto [made, needed] = llvm::mismatch(effects, expected);
  if ((made != effects.end() && *made < Effect::Update) ||
      (needed != expected.end() && *needed < Effect::Update))
    id = DiagId::AuditSum;
  InFlightDiagnostic diagnostic =
      fault(op, id) << "the routines of this " << op->getName().stripDialect()
                    << " do " << formatEffects(effects) << " instead of "
                    << formatEffects(expected);
  for (StringRef joint = ", with ";
       Flag flag : {Flag::SharesMemory, Flag::OneNode, Flag::Begun})
    if (path.flag(flag))
      diagnostic << std::exchange(joint, " and ") << stringifyEnum(flag);
  return diagnostic;
}

namespace {

class RoutineChecker {
public:
  RoutineChecker(const Schedule &schedule, const Layout &layout)
      : schedule(schedule), layout(layout) {}

  LogicalResult run() {
    std::map<std::vector<const void *>, unsigned> classesByKey;
    for (const Bucket &bucket : layout.buckets) {
      ParamStorage storage = ParamOp(bucket.params.front()->op).getStorage();
      std::vector<const void *> key = {
          bucket.declared().color,
          bucket.declared().rule,
          storage.element.getAsOpaquePointer(),
          storage.gradient.getAsOpaquePointer(),
          storage.state.getAsOpaquePointer(),
          storage.master.getAsOpaquePointer(),
          storage.isRescaled ? this : nullptr,
          bucket.allToAll() ? this : nullptr,
          bucket.op->getRawDictionaryAttrs().getAsOpaquePointer()};
      for (auto [name, param] : layoutsOf(bucket))
        key.push_back(name.getAsOpaquePointer());
      auto [found, isNew] = classesByKey.try_emplace(key, bucket.index);
      classes.push_back(found->second);
      if (isNew && bucket.declared().rule && failed(checkHooks(bucket)))
        return failure();
    }
    return failure(
        schedule.moduleInfo.module
            ->walk([&](Block *block) { return WalkResult(checkBlock(*block)); })
            .wasInterrupted());
  }

private:
  /// Each with one of its parameters.
  static llvm::MapVector<Attribute, const ParamInfo *>
  layoutsOf(const Bucket &bucket) {
    llvm::MapVector<Attribute, const ParamInfo *> found;
    for (const ParamInfo *param : bucket.params)
      if (bucket.declared().hasLayers() && param->elements > 0)
        found.try_emplace(param->op->getAttr(sched::kLayout), param);
    return found;
  }

  /// A fused sum may be left to the update, so it is followed with that.
  LogicalResult checkBlock(Block &block) {
    DenseMap<Attribute, std::array<Operation *, 2>> open;
    for (Operation &op : block) {
      FlatSymbolRefAttr name = bucketWorkedOn(&op);
      if (!name) {
        if (isa<BucketNormOp>(op) && failed(check({&op})))
          return failure();
        continue;
      }
      auto &[sync, update] = open[name];
      bool isFused = op.hasAttr(attr::kFused);
      bool carriesSum = isa<ScaleBucketOp, PublishBucketOp>(op) ||
                        (isa<UpdateBucketOp>(op) && isFused);
      if (sync && !carriesSum && failed(check({std::exchange(sync, nullptr)})))
        return failure();
      if (isa<ReduceBucketOp>(op) && isFused)
        sync = &op;
      else if (isa<UpdateBucketOp>(op))
        update = &op;
      else if (failed(isa<PublishBucketOp>(op)
                          ? check({std::exchange(sync, nullptr), update, &op})
                          : check({&op})))
        return failure();
    }
    for (Operation &op : block)
      if (isa<ReduceBucketOp>(op) && open[bucketWorkedOn(&op)][0] == &op &&
          failed(check({&op})))
        return failure();
    return success();
  }

  /// One op, or a step's fused sum if any, its update and its all-gather.
  LogicalResult check(ArrayRef<Operation *> ops) {
    FlatSymbolRefAttr name = bucketWorkedOn(ops.back());
    const Bucket *bucket = name ? &layout.find(name) : nullptr;
    std::vector<const void *> key = {
        bucket ? &layout.buckets[classes[bucket->index]] : nullptr};
    for (Operation *op : ops)
      if (op)
        key.insert(key.end(), {op->getName().getAsOpaquePointer(),
                               op->getRawDictionaryAttrs().getAsOpaquePointer(),
                               op->getNumOperands() > 1 ? this : nullptr});
    if (!checked.insert(key).second)
      return success();
    return Path::forEach(schedule, bucket, [&](Path &path) {
      return ops.size() == 1 && !isa<ReduceBucketOp>(ops[0])
                 ? followOther(path, bucket, ops[0], sched::kBy)
                 : followStep(path, *bucket, ops[0], ops.drop_front());
    });
  }

  LogicalResult checkHooks(const Bucket &bucket) {
    Operation *op = bucket.op;
    bool hasMaster = ParamOp(bucket.params.front()->op).hasMasterCopy();
    auto follow = [&](Path &path) {
      if (path.choose())
        return followOther(path, &bucket, op, sched::kOnReturn);
      if (path.choose() && (hasMaster || op->hasAttr(sched::kOnWrite)))
        return success(succeeded(path.run(op, sched::kOnWrite)) &&
                       succeeded(expect(path, op, DiagId::AuditUpdate, {})));
      path.isWarmUp = true;
      return success(
          !op->hasAttr(sched::kOnCreate) ||
          succeeded(path.run(op, sched::kOnCreate, {},
                             {BufferKind::Gradients, BufferKind::Parameters})));
    };
    return Path::forEach(schedule, &bucket, follow);
  }

  LogicalResult followStep(Path &path, const Bucket &bucket, Operation *sync,
                           ArrayRef<Operation *> step);
  LogicalResult followOther(Path &path, const Bucket *bucket, Operation *op,
                            StringRef role);

  const Schedule &schedule;
  const Layout &layout;
  /// For each bucket, the first that is like it.
  std::vector<unsigned> classes;
  std::set<std::vector<const void *>> checked;
  std::set<std::pair<const void *, std::vector<sched::LaunchOp>>> covered;
};

} // namespace

LogicalResult RoutineChecker::followStep(Path &path, const Bucket &bucket,
                                         Operation *sync,
                                         ArrayRef<Operation *> step) {
  const ColorInfo &color = *bucket.declared().color;
  SmallVector<Effect> expected, ignored = {Effect::Barrier};
  auto need = [&](bool isNeeded, Effect effect) {
    expected.append(isNeeded ? 1 : 0, effect);
  };
  bool inNode = path.flag(Flag::SharesMemory),
       across = !path.flag(Flag::OneNode);
  if (sync && !color.isReduced) {
    need(inNode, Effect::SumInNode);
    need(across, Effect::SumAcrossNodes);
    need(color.syncSize > color.shardSize, Effect::SumAmongCoOwners);
    need(color.syncSize > color.shardSize, Effect::GatherAmongCoOwners);
    need(color.shardSize > 1 && bucket.declared().hasLayers(),
         Effect::GatherSums);
  }
  if (bucket.op->hasAttr(sched::kOnFinal) && path.choose()) {
    if (failed(path.run(bucket.op, sched::kOnFinal, {}, BufferKind::Gradients)))
      return failure();
    if (!sync)
      path.effects.clear();
  }
  path.flag(Flag::Synced) = true;
  if (sync && failed(path.run(sync, sched::kBy, {}, BufferKind::Gradients)))
    return failure();
  if (step.empty())
    return expect(path, sync, DiagId::AuditSum, expected, ignored);

  path.waitForKept();
  Operation *update = step.front();
  int counts = path.isFirstInCohort = path.choose();
  path.flag(Flag::Scaled) = path.choose();
  if (failed(path.run(update, sched::kBy,
                      llvm::to_vector(update->getOperandTypes()))) ||
      failed(path.run(step.back(), sched::kBy, {}, BufferKind::Parameters)))
    return failure();
  auto layouts = layoutsOf(bucket);
  need(!bucket.declared().hasLayers() || !layouts.empty(), Effect::Update);
  bool isStaged = bucket.declared().isStaged();
  need(isStaged, Effect::EachPiece);
  need(isStaged, Effect::Pack);
  need(bool(bucket.allToAll()), Effect::ShardParams);
  need(across, Effect::AllGatherAcrossNodes);
  need(inNode, Effect::AllGatherInNode);
  need(isStaged, Effect::Unpack);
  if (update->hasAttr(attr::kFused))
    ignored.append({Effect::Zero, Effect::ZeroPart});
  if (failed(expect(path, update, DiagId::AuditUpdate, expected, ignored)))
    return failure();
  if (path.counts != counts)
    return fault(update, DiagId::AuditUpdate)
           << "the step of " << bucket.name()
           << " must be counted once for its cohort, before the update";
  for (auto [name, param] : layouts) {
    ArrayRef<sched::LaunchOp> launches = path.writers[name];
    if (covered.emplace(name.getAsOpaquePointer(), launches).second &&
        failed(checkCover(schedule, update, *param, launches)))
      return failure();
  }
  return success();
}

LogicalResult RoutineChecker::followOther(Path &path, const Bucket *bucket,
                                          Operation *op, StringRef role) {
  SmallVector<Effect> expected;
  SmallVector<Type> scalars;
  DiagId id = DiagId::AuditNorm;
  bool isSynced = path.flag(Flag::Synced) =
      isa<AddSquaresOp>(op) || path.choose();
  path.flag(Flag::Begun) = path.choose();
  if (!bucket) {
    expected = {Effect::Total};
    expected.append(schedule.moduleInfo.mesh.worldSize() > 1 ? 1 : 0,
                    Effect::SumNorm);
  } else if (isa<AddSquaresOp>(op)) {
    // The first co-owner counts, and neither the second nor the last.
    const ColorInfo &color = *bucket->declared().color;
    int64_t last = color.syncSize / color.shardSize - 1;
    path.amongCoOwners = path.choose()   ? 0
                         : path.choose() ? last
                                         : std::min<int64_t>(1, last);
    expected.append(path.amongCoOwners == 0 ? 1 : 0, Effect::AddSquares);
  } else if (isa<ScaleBucketOp>(op)) {
    id = DiagId::AuditScale;
    scalars = {Float64Type::get(op->getContext())};
    path.isFirstInCohort = path.choose();
    if (!isSynced || path.isFirstInCohort)
      expected = {isSynced ? Effect::NoteFactor : Effect::Multiply};
    expected.append(isSynced ? 1 : 0, Effect::MarkScaled);
  } else {
    id = DiagId::AuditZero;
    path.flag(Flag::Cleared) = path.choose();
    if (!path.flag(Flag::Cleared) &&
        !bucket->declared().color->hasHostGradients)
      expected = {Effect::Zero};
  }
  return success(succeeded(path.run(op, role, scalars)) &&
                 succeeded(expect(path, op, id, expected)));
}

/// Elsewhere, no path of a routine would lead to such an op.
static WalkResult checkPlace(Operation *op) {
  if (isa<sched::KernelOp>(op) ||
      (isa<func::FuncOp>(op) && op->hasAttr(sched::kRoutine)))
    return WalkResult::skip();
  if (llvm::none_of(op->getOperandTypes(), llvm::IsaPred<sched::BucketType>) &&
      (!isa_and_present<sched::DtschedDialect>(op->getDialect()) ||
       isa<sched::LayoutOp, sched::TilesOp>(op)))
    return WalkResult::advance();
  return fault(op, DiagId::AuditRoutine)
         << "this " << op->getName() << " stands in no routine";
}

LogicalResult checkRoutines(const ModuleInfo &moduleInfo,
                            const Layout &layout) {
  if (!moduleInfo.module->hasAttr(sched::kScheduled))
    return success();
  if (moduleInfo.module->walk<WalkOrder::PreOrder>(checkPlace).wasInterrupted())
    return failure();
  Schedule schedule{moduleInfo, SymbolTable(moduleInfo.module)};
  return success(succeeded(checkLayouts(schedule)) &&
                 succeeded(RoutineChecker(schedule, layout).run()));
}

} // namespace dtopt::audit
