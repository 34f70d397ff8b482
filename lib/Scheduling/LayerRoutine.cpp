// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A rule's stages on a batch of layers, with the collectives that their layout
// takes. Only values of the weight's shape are divided among a team. So an
// aggregate of one is a local part and an all-reduce.

#include "BatchUpdate.h"
#include "RuleEvaluator.h"

using namespace mlir;

namespace dtopt::sched {

BatchUpdate::BatchUpdate(RoutineBuilder &builder, const BucketClass &buckets,
                         const BlockClass &blocks,
                         ArrayRef<int64_t> smallOffsets, ValueRange batch)
    : builder(builder), buckets(buckets), stages(buckets.stages),
      blocks(blocks), plan(*blocks.plan), members(plan.teamSize()),
      parts(batch[0]), counter(batch[1]), team(batch[2]),
      member(members > 1 ? PositionOp::create(builder, team) : Value()),
      memory(builder, buckets, blocks, parts, smallOffsets) {}

void BatchUpdate::build() {
  for (auto [number, stage] : llvm::enumerate(stages.stages)) {
    for (const RuleStages::Loop &loop : stage.loops)
      buildLoop(number, loop);
    if (Value sums = memory.sumsOf(number); sums && members > 1)
      builder.run<AllReduceOp>(sums, team);
    for (Operation *op : stage.gemms)
      memory.setGemmResult(
          op, isa<MatmulOp>(op)
                  ? buildGemm(cast<MatmulOp>(op))
                  : orthogonalize(cast<dtopt::OrthogonalizeOp>(op)));
  }
}

Grid BatchUpdate::setGrid(LaunchOp launch, MatrixShape largest,
                          GridLimits limits) const {
  if (buckets.plan.target->kernels != Target::Kernels::Gpu)
    return {1, 1};
  int64_t columns =
      std::clamp<int64_t>(llvm::divideCeilSigned(largest[1], kBlockElements), 1,
                          std::min(limits.columns, limits.all));
  Grid grid = {columns,
               std::clamp<int64_t>(
                   largest[0], 1, std::min(limits.rows, limits.all / columns))};
  launch.setGrid(ArrayRef(grid));
  return grid;
}

/// Whether the kernel can take the tile as one long row.
static bool isOneRun(const KernelBuilder &kernel, const Tile &tile,
                     int64_t width) {
  auto follows = [&](Access access, int64_t distance) {
    return !kernel.uses(access) || tile.columns == distance;
  };
  return !kernel.uses(Access::Row) && !kernel.uses(Access::Column) &&
         follows(Access::Bucket, tile.pitch) &&
         follows(Access::State, tile.pitch) &&
         follows(Access::Local, tile.localPitch) &&
         follows(Access::Whole, width);
}

Grid BatchUpdate::launchTiled(KernelBuilder &kernel, Value over, Value whose,
                              GridLimits limits) {
  std::vector<std::vector<Tile>> all;
  size_t most = 0;
  for (int64_t each = 0; each < members; ++each)
    for (std::vector<Tile> &tiles : blocks.tilesOf(each)) {
      most = std::max(most, tiles.size());
      all.push_back(std::move(tiles));
    }
  std::vector<int64_t> table;
  MatrixShape largest = {0, 0};
  for (std::vector<Tile> &tiles : all) {
    tiles.resize(most, Tile{});
    for (Tile tile : tiles) {
      if (tile.rows > 1 && isOneRun(kernel, tile, blocks.shape[1]))
        tile.columns *= std::exchange(tile.rows, 1);
      largest = {std::max(largest[0], tile.rows),
                 std::max(largest[1], tile.columns)};
      table.insert(table.end(),
                   {tile.rows, tile.columns, tile.offset, tile.localOffset,
                    tile.localPitch, tile.row, tile.column, tile.pitch});
    }
  }
  OpBuilder detached(builder.getContext());
  LaunchOp launch = kernel.launchOver(over);
  launch.setTilesAttr(builder.library.intern(
      TilesOp::create(detached, builder.getLoc(), "tiles", members,
                      blocks.count(), blocks.localElements(), table)));
  if (whose)
    launch.getMemberMutable().assign(whose);
  launch.setShape(ArrayRef{blocks.count(), blocks.shape[0], blocks.shape[1]});
  return setGrid(launch, largest, limits);
}

Grid BatchUpdate::launchDense(KernelBuilder &kernel, MatrixShape shape,
                              GridLimits limits) {
  LaunchOp launch = kernel.launchOver(parts);
  launch.setShape(ArrayRef{blocks.count(), shape[0], shape[1]});
  return setGrid(launch, shape, limits);
}

/// `count` is a layer's.
void BatchUpdate::reset(Value results, Combiner combiner, int64_t count) {
  if (combiner != Combiner::Min && combiner != Combiner::Max) {
    ZeroOp::create(builder, results);
    return;
  }
  KernelBuilder kernel(builder, "reset", Domain::Dense);
  kernel.store(constant(kernel,
                        combiner == Combiner::Min ? INFINITY : -INFINITY,
                        kernel.getF64Type()),
               results, Access::Whole);
  kernel.launchFor(memory.perBatch(count));
}

void BatchUpdate::addUpPartials(Operation *op, MatrixShape space, Grid grid) {
  Accumulation how(stages, op);
  Combiner combiner = how.isSum() ? Combiner::Sum : combinerFor(how.kind);
  Value totals = memory.totals(op);
  if (how.per)
    reset(totals, combiner, blocks.count() * space[1]);
  KernelBuilder kernel(builder, "total", Domain::Dense);
  Value partial = kernel.load(memory.view(op->getResult(0), Role::Partials),
                              Access::Whole, kernel.getF64Type());
  AccumulateOp::create(kernel, combiner, partial,
                       kernel.element(totals, accessFor(how)), Value());
  if (how.per)
    launchDense(kernel, {grid[1], space[1]}, {.rows = 1});
  else
    launchDense(kernel, {1, grid[0] * grid[1]}, {.all = 1});
}

/// The libraries' own minimum and maximum drop NaN.
void BatchUpdate::combineExtremes(Operation *op, int64_t count) {
  Value own = memory.totals(op);
  Value all = memory.view(op->getResult(0), Role::Gathered);
  builder.run<AllGatherOp>(own, all, team);
  Value size = memory.perBatch(count);
  builder.loop(builder.times(size, members), size, [&](Value first) {
    KernelBuilder kernel(builder, "extreme", Domain::Dense);
    Type wide = kernel.getF64Type();
    Value soFar = kernel.load(own, Access::Whole, wide);
    Value theirs =
        kernel.load(builder.slice(all, first, size), Access::Whole, wide);
    kernel.store(Accumulation(stages, op).kind == Aggregate::Min
                     ? Value(arith::MinimumFOp::create(kernel, soFar, theirs))
                     : arith::MaximumFOp::create(kernel, soFar, theirs),
                 own, Access::Whole);
    kernel.launchFor(size);
  });
}

void BatchUpdate::buildLoop(unsigned stage, const RuleStages::Loop &loop) {
  MatrixShape space = loop.space.sizesFor(blocks.shape);
  SmallVector<Value> targets;
  GridLimits limits;
  for (Operation *op : loop.aggregates) {
    Accumulation how(stages, op);
    Value partials = memory.view(op->getResult(0), Role::Partials);
    targets.push_back(partials ? partials : memory.totals(op));
    int64_t each = how.countPartials(*buckets.plan.target, space);
    int64_t &limit = !how.per               ? limits.all
                     : how.per == Line::Row ? limits.columns
                                            : limits.rows;
    limit = each;
    if (how.per)
      reset(targets.back(), combinerFor(how.kind),
            blocks.count() * how.countResults(space) * each);
  }

  bool isTiled = loop.space == RuleShape::weight();
  KernelBuilder kernel(
      builder, buckets.name((isTiled ? "stage" : "small") + Twine(stage)),
      isTiled ? Domain::Tiled : Domain::Dense);
  RuleEvaluator(kernel, buckets, counter, &memory, stage)
      .buildLoop(loop, targets);
  Grid grid = isTiled ? launchTiled(kernel, parts, member, limits)
                      : launchDense(kernel, space, limits);

  for (Operation *op : loop.aggregates) {
    Accumulation how(stages, op);
    if (memory.plan.find(op->getResult(0), Role::Partials))
      addUpPartials(op, space, grid);
    if (!how.isSum() && memory.plan.isDivided(loop.space))
      combineExtremes(op, blocks.count() * how.countResults(space));
  }
}

void buildLayerUpdate(RoutineBuilder &builder, const BucketClass &buckets,
                      const Layout &layout) {
  LayoutOp op = layout.op;
  SmallVector<int64_t> offsets(op.getStateOffsets());
  for (const BlockClass &blocks : BlockClass::allOf(layout.plan)) {
    builder.fill(
        ForEachBatchOp::create(builder, builder.bucket(),
                               FlatSymbolRefAttr::get(op),
                               /*idle=*/false, Value(), Value()),
        [&](ValueRange batch) {
          BatchUpdate(builder, buckets, blocks, offsets, batch).build();
        });
    for (auto [offset, state] : llvm::zip(offsets, buckets.stages.states))
      offset += blocks.count() *
                llvm::product_of(
                    RuleShape::of(state->getResult(0)).sizesFor(blocks.shape));
  }
}

} // namespace dtopt::sched
