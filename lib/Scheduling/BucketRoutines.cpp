// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The routines that are the same for every rule: ZeRO-1's reduce-scatter and
// all-gather, and the work on gradients.

#include "Routines.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/Legalization.h"

using namespace mlir;

namespace dtopt::sched {

std::string BucketClass::name(const Twine &what) const {
  StringRef kind = like.cohort->rule->kind;
  kind.consume_front("dtopt.");
  return (kind + "." + what + "." + printToString(like.paramType)).str();
}

func::FuncOp Routines::get(const Twine &name, StringRef range,
                           ArrayRef<int64_t> variant, TypeRange arguments,
                           Build build) {
  func::FuncOp &routine = built[{name.str(), variant}];
  if (!routine) {
    RoutineBuilder builder(library, buckets.stages.rule->getLoc(),
                           buckets.name(name), range, arguments);
    build(builder);
    routine = builder.routine;
  }
  return routine;
}

SmallVector<int64_t> Routines::variantOf(ArrayRef<const Layout *> layouts) {
  return llvm::map_to_vector(layouts, [](const Layout *layout) -> int64_t {
    return reinterpret_cast<intptr_t>(layout);
  });
}

Value Routines::reduceScatter(RoutineBuilder &builder, Value segments) const {
  const Bucket &like = buckets.like;
  Value gradients = builder.buffer(BufferKind::Gradients, like.gradientType);
  Value shard = builder.group(GroupKind::Shard);
  return ReduceScatterVOp::create(
      builder, gradients, segments, shard,
      buckets.coOwners() > 1 ? builder.group(GroupKind::CoOwners) : Value(),
      cast<FloatType>(findGradientWires(buckets.plan, like).second.type),
      ArrayRef{like.shardSize, buckets.coOwners()}, !like.cohort->hasLayers());
}

Value Routines::allGather(RoutineBuilder &builder, Value segments) const {
  Type type = buckets.like.paramType;
  Value params = builder.buffer(BufferKind::Parameters, type);
  return AllGatherVOp::create(
      builder, params, segments, builder.group(GroupKind::Shard),
      cast<FloatType>(
          buckets.plan.target->wireFor(TransferKind::Broadcast, {type}, 1)
              .type),
      !buckets.like.cohort->hasLayers());
}

func::FuncOp Routines::sum() {
  return get("sum", "reduce bucket", {}, {}, [&](RoutineBuilder &builder) {
    KeepOp::create(builder,
                   reduceScatter(builder, builder.segments(GroupKind::Shard)),
                   builder.bucket(), BufferKind::Gradients);
  });
}

func::FuncOp Routines::sync(Fusion fusion) {
  auto build = [&](RoutineBuilder &builder) {
    if (!buckets.sums())
      return;
    Value isDone = builder.flag(Flag::Begun);
    if (fusion == Fusion::Sum)
      isDone = arith::OrIOp::create(builder, isDone, isFused(builder, fusion));
    builder.when(builder.negate(isDone), [&] { builder.call(sum()); });
  };
  return get("sync", "", fusion == Fusion::Sum, {}, build);
}

func::FuncOp Routines::syncEarly() {
  if (!buckets.sums())
    return nullptr;
  return get("sync_early", "", {}, {}, [&](RoutineBuilder &builder) {
    auto begin = [&] {
      builder.call(sum());
      builder.set(Flag::Begun);
    };
    // A sum in shared memory has nothing to overlap with, and may yet be fused.
    if (buckets.sharesMemory && buckets.coOwners() == 1)
      builder.when(builder.negate(builder.flag(Flag::OneNode)), begin);
    else
      begin();
  });
}

func::FuncOp Routines::gatherBuffer() {
  return get("publish", "publish bucket", {}, {}, [&](RoutineBuilder &builder) {
    KeepOp::create(builder,
                   allGather(builder, builder.segments(GroupKind::Shard)),
                   builder.bucket(), BufferKind::Parameters);
  });
}

/// The host's tensors do not lie side by side, as a collective needs them to.
func::FuncOp Routines::gatherInPieces() {
  Type type = buckets.like.paramType;
  auto build = [&](RoutineBuilder &builder) {
    auto copy = [&](StringRef name, Value parts, Access from, Access to,
                    Value neighbours = {}) {
      KernelBuilder kernel(builder, name + "." + printToString(type),
                           Domain::Flat);
      Value params = builder.buffer(BufferKind::Parameters, type);
      kernel.store(kernel.load(params, from, type), params, to, neighbours);
      kernel.launchOver(parts);
    };
    auto sendPiece = [&](ValueRange parts) {
      auto inNode = [&] {
        Value node = builder.group(GroupKind::Node);
        builder.run<BarrierOp>(node);
        copy("pack_for_neighbours", parts[0], Access::HostParam, Access::Bucket,
             NeighboursOp::create(builder, builder.bucket()));
        builder.run<BarrierOp>(node);
      };
      auto byMessages = [&] {
        copy("pack", parts[0], Access::HostParam, Access::Bucket);
        WaitOp::create(builder,
                       allGather(builder, builder.segments(GroupKind::Shard)));
      };
      if (buckets.sharesMemory)
        builder.when(builder.flag(Flag::OneNode), inNode, byMessages);
      else
        byMessages();
      copy("unpack", parts[1], Access::Bucket, Access::HostParam);
    };
    builder.fill(ForEachPieceOp::create(builder, builder.bucket()), sendPiece);
  };
  return get("publish_in_pieces", "publish bucket", {}, {}, build);
}

func::FuncOp Routines::gatherParams(Fusion fusion) {
  if (buckets.like.shardSize == 1)
    return get("publish", "", {}, {}, [](RoutineBuilder &) {});
  if (buckets.like.cohort->isStaged())
    return gatherInPieces();
  if (fusion == Fusion::None)
    return gatherBuffer();
  return get("publish_unless_fused", "", fusion == Fusion::Sum, {},
             [&](RoutineBuilder &builder) {
               builder.when(builder.negate(isFused(builder, fusion)),
                            [&] { builder.call(gatherBuffer()); });
             });
}

func::FuncOp Routines::zero() {
  return get("zero", "zero bucket", {}, {}, [&](RoutineBuilder &builder) {
    if (buckets.hasHostGradients())
      return;
    builder.when(builder.negate(builder.flag(Flag::Cleared)), [&] {
      ZeroOp::create(
          builder,
          builder.buffer(BufferKind::Gradients, buckets.like.gradientType),
          buckets.sums() && buckets.like.shardSize > 1);
    });
  });
}

Value buildFactor(KernelBuilder &kernel) {
  RoutineBuilder &routine = kernel.routine;
  Type wide = kernel.getF64Type();
  Value one = constant(routine, 1, wide);
  Value share =
      arith::DivFOp::create(routine, one, routine.query(Property::Divisor));
  Value noted = kernel.loadUniform(routine.buffer(BufferKind::Factor, wide));
  return arith::MulFOp::create(kernel, noted, kernel.pass(share));
}

func::FuncOp Routines::scale() {
  const Bucket &like = buckets.like;
  Type wide = Float64Type::get(like.paramType.getContext());
  auto build = [&](RoutineBuilder &builder) {
    Value by = builder.routine.getArgument(1);
    auto note = [&] {
      KernelBuilder kernel(builder, "note_factor", Domain::Once);
      Value before =
          kernel.loadUniform(builder.buffer(BufferKind::Factor, wide));
      Value after =
          arith::MulFOp::create(kernel, before, kernel.loadUniform(by));
      kernel.storeUniform(after, builder.buffer(BufferKind::NextFactor, wide));
      kernel.launch();
    };
    auto scaleInPlace = [&] {
      bool isHosted = buckets.hasHostGradients();
      KernelBuilder kernel(builder, "scale." + printToString(like.gradientType),
                           isHosted ? Domain::Flat : Domain::Dense);
      Access access = isHosted ? Access::HostGradient : Access::Whole;
      Type type = arithmeticTypeFor({like.gradientType, like.computeType});
      Value gradients =
          builder.buffer(BufferKind::Gradients, like.gradientType);
      Value factor = convert(kernel, kernel.loadUniform(by), type);
      kernel.store(arith::MulFOp::create(
                       kernel, kernel.load(gradients, access, type), factor),
                   gradients, access);
      if (isHosted)
        kernel.launchOver(
            PartsOp::create(builder, builder.bucket(), PartsKind::Owned));
      else
        kernel.launchFor(builder.query(Property::Size));
    };
    builder.when(
        builder.flag(Flag::Synced),
        [&] {
          builder.when(TakeTurnOp::create(builder, builder.bucket()), note);
          builder.set(Flag::Scaled);
        },
        scaleInPlace);
  };
  return get("scale", "scale bucket", {}, MemRefType::get({}, wide), build);
}

func::FuncOp Routines::addSquares(int64_t owners) {
  Type type = buckets.like.gradientType;
  auto build = [&](RoutineBuilder &builder) {
    auto add = [&] {
      KernelBuilder kernel(builder, "square_sum." + printToString(type),
                           Domain::Flat);
      Value factor = buildFactor(kernel);
      Value gradient = kernel.load(builder.buffer(BufferKind::Gradients, type),
                                   buckets.gradientAccess(), type);
      Value sums = builder.buffer(BufferKind::NormParts, kernel.getF64Type());
      AccumulateOp::create(kernel, Combiner::SumSquares, gradient,
                           kernel.element(sums, Access::Matrix), factor);
      kernel.launchOver(
          PartsOp::create(builder, builder.bucket(), PartsKind::Owned));
    };
    if (buckets.coOwners() <= owners)
      return add();
    Value position =
        PositionOp::create(builder, builder.group(GroupKind::CoOwners));
    builder.when(arith::CmpIOp::create(builder, arith::CmpIPredicate::slt,
                                       position, builder.index(owners)),
                 add);
  };
  return get("add_squares", "norm of bucket", owners, {}, build);
}

func::FuncOp buildNorm(Library &library, const Plan &plan) {
  RoutineBuilder builder(library, plan.moduleInfo->meshOp->getLoc(), "norm",
                         "reduce norm");
  Type wide = builder.getF64Type();
  Value parts = builder.buffer(BufferKind::NormParts, wide);
  Value total = builder.buffer(BufferKind::Norm, wide);
  KernelBuilder kernel(builder, "total", Domain::Dense);
  Value part = kernel.load(parts, Access::Whole, wide);
  AccumulateOp::create(kernel, Combiner::Sum, part,
                       kernel.element(total, Access::Matrix), Value());
  kernel.storeZero(parts, Access::Whole);
  bool hasGrid = plan.target->kernels == Target::Kernels::Gpu;
  kernel.launch().setShape(ArrayRef<int64_t>{1, 1, hasGrid ? kMaxPartials : 1});
  if (plan.moduleInfo->mesh.worldSize() > 1)
    builder.run<AllReduceOp>(total, builder.group(GroupKind::Mesh));
  return builder.routine;
}

func::FuncOp Routines::reloadMaster() {
  const Bucket &like = buckets.like;
  if (!like.storage.master)
    return nullptr;
  return get("reload", "", {}, {}, [&](RoutineBuilder &builder) {
    KernelBuilder kernel(
        builder, "load_master." + printToString(like.paramType), Domain::Flat);
    // The lower half of the parameter's own value is zero.
    Value master =
        like.storage.hasHalfMaster()
            ? arith::ConstantIntOp::create(kernel, like.storage.master, 0)
            : kernel.load(
                  builder.buffer(BufferKind::Parameters, like.paramType),
                  buckets.paramAccess(), like.computeType);
    kernel.store(master,
                 builder.buffer(BufferKind::Master, like.storage.master),
                 Access::State);
    kernel.launchOver(
        PartsOp::create(builder, builder.bucket(), PartsKind::Written));
  });
}

/// Runs a step's collectives once, so that the library connects at startup. No
/// step has been counted, so the rule's kernels do nothing.
func::FuncOp Routines::warmUp(ArrayRef<const Layout *> layouts) {
  if (!buckets.plan.target->connectsLazily())
    return nullptr;
  auto shared = llvm::filter_to_vector(layouts, [](const Layout *layout) {
    return layout->plan.teamSize() > 1 || layout->plan.spread > 1;
  });
  auto build = [&](RoutineBuilder &builder) {
    if (buckets.sums())
      builder.call(sum());
    for (const Layout *layout : shared)
      builder.call(updateLayers(*layout));
    if (buckets.like.shardSize > 1)
      builder.call(gatherBuffer());
  };
  return get("warm_up", "", variantOf(shared), {}, build);
}

} // namespace dtopt::sched
