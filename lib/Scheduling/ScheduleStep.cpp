// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sorts the buckets into classes, and gives their ops the classes' routines.

#include "Routines.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Scheduling/Passes.h"
#include "dtopt/Support/Limits.h"
#include "dtopt/Transforms/PassOrder.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_SCHEDULESTEPPASS
#include "dtopt/Scheduling/Passes.h.inc"

namespace {

using sched::Fusion;
using sched::Layout;
using sched::Routines;

class Scheduler {
public:
  Scheduler(const ModuleInfo &moduleInfo, const Plan &plan)
      : moduleInfo(moduleInfo), plan(plan), library(moduleInfo.module),
        builder(moduleInfo.module->getContext()),
        scheduled(plan.buckets.size()) {}

  LogicalResult run() {
    SmallVector<Block *> blocks;
    moduleInfo.module->walk([&](Block *block) { blocks.push_back(block); });
    for (const Bucket &bucket : plan.buckets)
      if (bucket.cohort->rule && failed(addBucket(bucket)))
        return failure();
    for (Block *block : blocks)
      scheduleBlock(*block);
    return success();
  }

private:
  struct Scheduled {
    Routines *routines = nullptr;
    SmallVector<const Layout *, 2> layouts;
  };

  static void name(Operation *op, StringRef role, func::FuncOp routine) {
    if (routine)
      op->setDiscardableAttr(role, FlatSymbolRefAttr::get(routine));
  }

  const RuleStages &stagesOf(const Bucket &bucket) {
    return staged.of(*bucket.slots.front().param);
  }

  sched::LayoutOp declareLayout(const Bucket &bucket, const MatrixPlan &matrix);
  FailureOr<const Layout *> layoutOf(const Bucket &bucket, const Slot &slot);
  LogicalResult addBucket(const Bucket &bucket);
  DenseMap<Operation *, Fusion> findFusions(Block &block) const;
  void scheduleBlock(Block &block);

  const ModuleInfo &moduleInfo;
  const Plan &plan;
  sched::Library library;
  OpBuilder builder;
  StagedRules staged;
  std::map<decltype(sched::BucketClass::keyOf(Bucket())), Routines> classes;
  std::map<std::tuple<const RuleStages *, unsigned, MatrixPlan>, Layout>
      layouts;
  std::vector<Scheduled> scheduled;
  func::FuncOp norm;
  int64_t tiles = 0;
};

} // namespace

sched::LayoutOp Scheduler::declareLayout(const Bucket &bucket,
                                         const MatrixPlan &matrix) {
  int64_t elements = matrix.layout.localElements(), small = 0;
  std::vector<MatrixBlock> blocks;
  if (elements > 0)
    blocks = matrix.layout.blocks();
  SmallVector<int64_t> offsets;
  SmallVector<Attribute> shapes;
  for (auto [name, shape] : bucket.cohort->rule->states) {
    bool isDivided = shape == RuleShape::weight();
    SmallVector<int64_t> sizes = {0};
    for (const MatrixBlock &block : blocks)
      sizes[0] += llvm::product_of(shape.sizesFor(block.shape));
    offsets.push_back(isDivided ? -1 : std::exchange(small, small + sizes[0]));
    if (isDivided || (blocks.size() == 1 && shape.isNumber()))
      sizes.clear();
    else if (blocks.size() == 1)
      sizes = llvm::to_vector(shape.sizesFor(blocks.front().shape));
    shapes.push_back(builder.getDenseI64ArrayAttr(sizes));
  }
  sched::Team team = matrix.cut > 1                 ? sched::Team::Owners
                     : matrix.layout.sliceCount > 1 ? sched::Team::Slices
                                                    : sched::Team::None;
  const Target &target = *plan.target;
  int64_t round = matrix.layersInRound();
  auto op = sched::LayoutOp::create(
      builder, bucket.op->getLoc(), "layout", elements, matrix.cut,
      matrix.ownedBy(0).count, team,
      elements > 0
          ? matrix.layersAtOnce(kMaxBatch * round, target.batchElements)
          : round,
      round, matrix.spread,
      elements > 0
          ? countScratchBytes(stagesOf(bucket), matrix, target, bucket.types)
          : 0,
      small, offsets, builder.getArrayAttr(shapes));
  library.add(op);
  return op;
}

/// A slice has one for each of its indices before the last cut dimension.
static int64_t countColumnSpans(const MatrixLayout &matrix) {
  std::vector<int64_t> shape = matrix.slices.shardAt(0).shape;
  int64_t last = 1;
  for (Sharding::Cut cut : matrix.slices.cuts)
    last = std::max(last, cut.dim);
  return llvm::product_of(ArrayRef(shape).slice(1, last - 1));
}

FailureOr<const Layout *> Scheduler::layoutOf(const Bucket &bucket,
                                              const Slot &slot) {
  auto [entry, isNew] = layouts.try_emplace(
      {&stagesOf(bucket), FloatType(bucket.computeType).getWidth(),
       slot.matrix},
      Layout{slot.matrix});
  if (!isNew)
    return &entry->second;
  const MatrixLayout &matrix = slot.matrix.layout;
  if (matrix.localElements() > 0)
    for (const MatrixBlock &block : matrix.blocks()) {
      tiles += std::min(block.runs * countColumnSpans(matrix),
                        4 * kMaxMatrices + 1) *
               std::min(matrix.sliceCount, kMaxMatrices);
      if (tiles > 4 * kMaxMatrices)
        return error(slot.param->op, DiagId::TooLarge)
               << "splits and slices divide the module's kinds of layers into "
                  "more than "
               << 4 * kMaxMatrices << " pieces";
    }
  entry->second.op = declareLayout(bucket, slot.matrix);
  return &entry->second;
}

LogicalResult Scheduler::addBucket(const Bucket &bucket) {
  if (isa<UpdateRuleOpInterface>(bucket.cohort->rule->op))
    return error(bucket.cohort->rule->op, DiagId::PassOrder)
           << "run --dtopt-expand-rules before --dtopt-schedule-step, or use "
              "--dtopt-pipeline";
  if (bucket.storage.needsPlaces() &&
      plan.target->kernels == Target::Kernels::LibraryCalls)
    return error(bucket.slots.front().param->op, DiagId::UnsupportedOnTarget)
           << (bucket.storage.isRescaled ? "rescale" : "state_type = bf16")
           << " needs each element's place, which XDNN's operations do not "
              "give; leave it out on an XPU";
  bool shares = bucket.shardSize > 1 && sharesMemory(moduleInfo.module);
  auto &[routines, own] = scheduled[bucket.index];
  routines = &classes
                  .try_emplace(sched::BucketClass::keyOf(bucket), library,
                               sched::BucketClass{plan, bucket,
                                                  stagesOf(bucket), shares})
                  .first->second;
  for (const Slot &slot : bucket.slots) {
    if (!bucket.cohort->hasLayers())
      break;
    FailureOr<const Layout *> layout = layoutOf(bucket, slot);
    if (failed(layout))
      return failure();
    slot.param->op->setDiscardableAttr(sched::kLayout,
                                       FlatSymbolRefAttr::get((*layout)->op));
    if (slot.param->elements > 0)
      own.push_back(*layout);
  }
  // Cut layers come first, so that their other owners need not wait.
  llvm::sort(own, [](const Layout *a, const Layout *b) {
    return std::pair<bool, const MatrixPlan &>(a->plan.cut == 1, a->plan) <
           std::pair<bool, const MatrixPlan &>(b->plan.cut == 1, b->plan);
  });
  own.erase(llvm::unique(own), own.end());

  name(bucket.op, sched::kOnFinal, routines->syncEarly());
  name(bucket.op, sched::kOnReturn, routines->zero());
  name(bucket.op, sched::kOnWrite, routines->reloadMaster());
  name(bucket.op, sched::kOnCreate, routines->warmUp(own));
  bucket.op->setDiscardableAttr(
      sched::kCounterSize,
      builder.getI64IntegerAttr(sched::CounterField::FirstScalar +
                                std::ssize(stagesOf(bucket).stepScalars)));
  return success();
}

/// A fused update absorbs the marked reduce-scatter before it, and the
/// all-gather after it.
DenseMap<Operation *, Fusion> Scheduler::findFusions(Block &block) const {
  DenseMap<Operation *, Fusion> fusions;
  DenseMap<Attribute, Operation *> latest;
  for (Operation &op : block) {
    if (!isa<ReduceBucketOp, UpdateBucketOp, PublishBucketOp, ZeroBucketOp,
             AddSquaresOp>(op))
      continue;
    auto name = op.getAttrOfType<FlatSymbolRefAttr>("bucket");
    const Bucket &bucket = plan.bucket(name);
    Operation *before = std::exchange(latest[name], &op);
    if (isa<PublishBucketOp>(op) && isa_and_present<UpdateBucketOp>(before)) {
      Fusion fusion = fusions.lookup(before);
      fusions[&op] = fusion;
    }
    auto update = dyn_cast<UpdateBucketOp>(op);
    if (!update || !update->hasAttr(attr::kFused) || update.getCondition() ||
        bucket.cohort->hasLayers() || bucket.cohort->isStaged() ||
        plan.target->kernels != Target::Kernels::Vector)
      continue;
    fusions[update] = Fusion::AllGather;
    if (isa_and_present<ReduceBucketOp>(before) &&
        before->hasAttr(attr::kFused) && !bucket.cohort->color->isReduced &&
        bucket.syncSize == bucket.shardSize)
      fusions[update] = fusions[before] = Fusion::Sum;
  }
  return fusions;
}

void Scheduler::scheduleBlock(Block &block) {
  DenseMap<Operation *, Fusion> fusions = findFusions(block);
  for (Operation &op : block) {
    if (isa<BucketNormOp>(op)) {
      norm = norm ? norm : sched::buildNorm(library, plan);
      name(&op, sched::kBy, norm);
    }
    if (!isa<ReduceBucketOp, UpdateBucketOp, PublishBucketOp, ZeroBucketOp,
             ScaleBucketOp, AddSquaresOp>(op))
      continue;
    const auto &[routines, own] =
        scheduled[plan.bucket(op.getAttrOfType<FlatSymbolRefAttr>("bucket"))
                      .index];
    if (!routines)
      continue;
    Fusion fusion = fusions.lookup(&op);
    if (auto update = dyn_cast<UpdateBucketOp>(op))
      name(&op, sched::kBy,
           routines->update(own, fusion, bool(update.getCondition())));
    else if (auto squares = dyn_cast<AddSquaresOp>(op))
      name(&op, sched::kBy,
           routines->addSquares(squares.getOwnersAttr().getInt()));
    else
      name(&op, sched::kBy,
           isa<ReduceBucketOp>(op)    ? routines->sync(fusion)
           : isa<PublishBucketOp>(op) ? routines->gatherParams(fusion)
           : isa<ZeroBucketOp>(op)    ? routines->zero()
                                      : routines->scale());
  }
}

namespace {

struct ScheduleStep : ModuleInfoPass<impl::ScheduleStepPassBase<ScheduleStep>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (moduleInfo.module->hasAttr(sched::kScheduled))
      return success();
    if (failed(requireEarlier(
            moduleInfo, getArgument(),
            {attr::kPartition, attr::kTarget, attr::kCommBufferMb})))
      return failure();
    const Plan *plan = getPlan();
    if (!plan || failed(Scheduler(moduleInfo, *plan).run()))
      return failure();
    moduleInfo.module->setDiscardableAttr(sched::kScheduled,
                                          UnitAttr::get(&getContext()));
    return success();
  }
};

} // namespace

void populateScheduling(OpPassManager &passes) {
  passes.addPass(createExpandRulesPass());
  passes.addPass(createScheduleStepPass());
  passes.addPass(createExpandOrthogonalizePass());
  passes.addPass(createExpandExactSumsPass());
  passes.addPass(createShardMatricesPass());
  passes.addPass(createShareMemoryPass());
}

} // namespace dtopt
