// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The routines of a step: its counting, the update of flat shards, and that
// update fused with the communication around it.

#include "Routines.h"
#include "RuleEvaluator.h"

#include "dtopt/Analysis/CostModel.h"
#include "dtopt/Dialect/Real.h"
#include "dtopt/Support/Alignment.h"

using namespace mlir;

namespace dtopt::sched {

/// An integer power needs no math library.
static void cloneScalarOp(KernelBuilder &kernel, Operation *op, Value step,
                          IRMapping &known) {
  auto power = dyn_cast<math::PowFOp>(op);
  if (power && power.getRhs() == step)
    known.map(power.getResult(), pow(Real{kernel, known.lookup(power.getLhs())},
                                     known.lookup(step))
                                     .value);
  else
    kernel.clone(*op, known);
}

/// It is rounded as a program's own rate is.
static Value buildRate(KernelBuilder &kernel, Value written) {
  Type wide = kernel.getF64Type();
  Value factor =
      kernel.loadUniform(kernel.routine.buffer(BufferKind::RateFactor, wide));
  Value rate = arith::MulFOp::create(
      kernel, convert(kernel, kernel.loadUniform(written), wide), factor);
  return convert(kernel, convert(kernel, rate, elementTypeOf(written)), wide);
}

static void buildScalars(KernelBuilder &kernel, const RuleStages &stages,
                         Value counter, Value rate) {
  RuleOp rule = stages.rule;
  Type wide = kernel.getF64Type();
  Value before = kernel.loadUniform(counter, CounterField::Count);
  Value step = arith::AddFOp::create(kernel, before, constant(kernel, 1, wide));
  IRMapping known;
  known.map(rule.getStep(), step);
  known.map(rule.getRate(), buildRate(kernel, rate));
  Value settings = kernel.routine.buffer(BufferKind::Settings, wide);
  for (int64_t number = 0; Operation &op : rule.getOps())
    if (isa<SettingOp>(op))
      known.map(op.getResult(0), kernel.loadUniform(settings, number++));
    else if (!isDtoptOp(&op) && llvm::all_of(op.getOperands(), [&](Value v) {
               return known.contains(v);
             }))
      cloneScalarOp(kernel, &op, rule.getStep(), known);
  kernel.storeUniform(step, counter, CounterField::Count);
  for (int64_t field = CounterField::FirstScalar;
       Value scalar : stages.stepScalars)
    kernel.storeUniform(known.lookup(scalar), counter, field++);
}

func::FuncOp Routines::countStep(TypeRange arguments) {
  auto build = [&](RoutineBuilder &builder) {
    auto count = [&](ValueRange counter) {
      KernelBuilder kernel(builder, buckets.name("count_step"), Domain::Once);
      Value runs = constant(kernel, 1, kernel.getF64Type()), condition;
      if (arguments.size() > 1) {
        condition = kernel.loadUniform(builder.routine.getArgument(2));
        runs = arith::SelectOp::create(kernel, condition, runs,
                                       constant(kernel, 0, runs.getType()));
      }
      kernel.storeUniform(runs, counter[0], CounterField::Runs);
      if (condition)
        GuardOp::create(kernel, condition);
      buildScalars(kernel, buckets.stages, counter[0],
                   builder.routine.getArgument(1));
      kernel.launch();
    };
    builder.when(TakeTurnOp::create(builder, builder.bucket()), [&] {
      builder.fill(ForEachCounterOp::create(builder, builder.bucket()), count);
    });
  };
  return get("count", "", std::ssize(arguments), arguments, build);
}

static void forEachShard(RoutineBuilder &builder, bool idle, Value first,
                         Value count,
                         function_ref<void(Value parts, Value counter)> body) {
  builder.fill(ForEachBatchOp::create(builder, builder.bucket(),
                                      FlatSymbolRefAttr(), idle, first, count),
               [&](ValueRange batch) { body(batch[0], batch[1]); });
}

func::FuncOp Routines::updateShard() {
  return get("shard", "update bucket", {}, {}, [&](RoutineBuilder &builder) {
    forEachShard(builder, false, {}, {}, [&](Value parts, Value counter) {
      KernelBuilder kernel(builder, buckets.name("kernel"), Domain::Flat);
      RuleEvaluator(kernel, buckets, counter).buildOnlyLoop();
      kernel.launchOver(parts);
    });
  });
}

func::FuncOp Routines::updateLayers(const Layout &layout) {
  return get("layers", "", variantOf(&layout), {},
             [&](RoutineBuilder &builder) {
               buildLayerUpdate(builder, buckets, layout);
             });
}

/// Parameters that skip the step still have their gradients zeroed.
void Routines::launchFused(RoutineBuilder &builder, Fusion fusion, Value first,
                           Value count) const {
  RuleEvaluator::Fused fused{
      .takesGradients = fusion == Fusion::Sum && buckets.sharesMemory,
      .clearsGradients = !buckets.like.cohort->color->isReduced,
      .gathersParams = buckets.sharesMemory};
  forEachShard(builder, false, first, count, [&](Value parts, Value counter) {
    KernelBuilder kernel(builder, buckets.name("fused_kernel"), Domain::Flat);
    RuleEvaluator(kernel, buckets, counter).buildOnlyLoop(fused);
    kernel.launchOver(parts);
  });
  if (!fused.clearsGradients)
    return;
  forEachShard(builder, /*idle=*/true, first, count, [&](Value parts, Value) {
    KernelBuilder kernel(builder, "discard", Domain::Flat);
    Value gradients =
        builder.buffer(BufferKind::Gradients, buckets.like.gradientType);
    if (fused.takesGradients)
      kernel.take(gradients, Access::Bucket);
    kernel.storeZero(gradients, Access::Bucket);
    kernel.launchOver(parts);
  });
}

func::FuncOp Routines::updateInNode(Fusion fusion) {
  auto build = [&](RoutineBuilder &builder) {
    auto barrier = [&] {
      if (buckets.sharesMemory)
        builder.run<BarrierOp>(builder.group(GroupKind::Node));
    };
    barrier();
    launchFused(builder, fusion, {}, {});
    barrier();
    // Without a sum, nobody has taken the parts that others own.
    if (!buckets.like.cohort->color->isReduced)
      builder.set(Flag::Cleared);
  };
  return get("in_node", "fused update of bucket", fusion == Fusion::Sum, {},
             build);
}

static void zeroOthers(RoutineBuilder &builder, Value gradients, Value segments,
                       Value position) {
  builder.fill(
      ForEachSegmentOp::create(builder, segments), [&](ValueRange segment) {
        builder.when(arith::CmpIOp::create(builder, arith::CmpIPredicate::ne,
                                           segment[2], position),
                     [&] {
                       ZeroOp::create(
                           builder,
                           builder.slice(gradients, segment[0], segment[1]));
                     });
      });
}

/// Each piece stays in the cache from its arrival until it has been sent back.
func::FuncOp Routines::updateInPieces() {
  const Bucket &like = buckets.like;
  auto build = [&](RoutineBuilder &builder) {
    Value size = builder.query(Property::Size);
    Value shard =
        arith::DivUIOp::create(builder, size, builder.index(like.shardSize));
    Value bytes = builder.query(Property::PieceBytes);
    Value slots = arith::CeilDivUIOp::create(
        builder, bytes,
        builder.index(kSlotAlignment * bytesOf(like.gradientType)));
    Value piece = builder.times(slots, kSlotAlignment);
    Value position =
        PositionOp::create(builder, builder.group(GroupKind::Shard));
    Value own = arith::MulIOp::create(builder, position, shard);
    builder.loop(shard, piece, [&](Value first) {
      Value pieces = builder.segments(GroupKind::Shard, first, piece);
      WaitOp::create(builder, reduceScatter(builder, pieces));
      zeroOthers(builder,
                 builder.buffer(BufferKind::Gradients, like.gradientType),
                 pieces, position);
      launchFused(builder, Fusion::Sum,
                  arith::AddIOp::create(builder, own, first), piece);
      WaitOp::create(builder, allGather(builder, pieces));
    });
    builder.set(Flag::Cleared);
  };
  return get("in_pieces", "fused update of bucket", {}, {}, build);
}

Value Routines::sendsPieces(RoutineBuilder &builder) const {
  Value isLate = builder.flag(Flag::Begun);
  if (buckets.sharesMemory)
    isLate =
        arith::OrIOp::create(builder, isLate, builder.flag(Flag::SharesMemory));
  Value bytes = builder.query(Property::PieceBytes);
  Value hasPieces = arith::CmpIOp::create(builder, arith::CmpIPredicate::sgt,
                                          bytes, builder.index(0));
  return arith::AndIOp::create(builder, hasPieces, builder.negate(isLate));
}

Value Routines::isFused(RoutineBuilder &builder, Fusion fusion) const {
  Value isInNode = builder.flag(Flag::OneNode);
  if (fusion != Fusion::Sum)
    return isInNode;
  return arith::OrIOp::create(builder, isInNode, sendsPieces(builder));
}

func::FuncOp Routines::update(ArrayRef<const Layout *> layouts, Fusion fusion,
                              bool hasCondition) {
  Builder types(buckets.like.computeType.getContext());
  SmallVector<Type> arguments = {MemRefType::get({}, buckets.like.computeType)};
  if (hasCondition)
    arguments.push_back(MemRefType::get({}, types.getI1Type()));
  auto build = [&](RoutineBuilder &builder) {
    builder.call(countStep(arguments),
                 builder.routine.getArguments().drop_front());
    for (const Layout *layout : layouts)
      builder.call(updateLayers(*layout));
    if (buckets.like.cohort->hasLayers())
      return;
    auto plain = [&] { builder.call(updateShard()); };
    auto inNode = [&] { builder.call(updateInNode(fusion)); };
    auto byMessages = [&] {
      if (fusion != Fusion::Sum)
        return plain();
      builder.when(
          sendsPieces(builder), [&] { builder.call(updateInPieces()); }, plain);
    };
    if (fusion == Fusion::None)
      plain();
    else if (buckets.like.shardSize == 1)
      inNode();
    else if (buckets.sharesMemory)
      builder.when(builder.flag(Flag::OneNode), inNode, byMessages);
    else
      byMessages();
  };
  SmallVector<int64_t> variant = variantOf(layouts);
  variant.append({static_cast<int64_t>(fusion), hasCondition});
  return get("update", layouts.empty() ? "" : "update bucket", variant,
             arguments, build);
}

} // namespace dtopt::sched
