// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns a scratch plan's regions into memrefs in a routine.

#include "LayerMemory.h"

using namespace mlir;

namespace dtopt::sched {

LayerMemory::LayerMemory(RoutineBuilder &builder, const BucketClass &buckets,
                         const BlockClass &blocks, Value parts,
                         ArrayRef<int64_t> smallOffsets)
    : plan(buckets.stages, blocks, *buckets.plan.target, buckets.like.types),
      builder(builder), buckets(buckets), blocks(blocks), parts(parts),
      roundParts(blocks.plan->layersInRound() > 1
                     ? RoundsOp::create(builder, parts)
                     : parts),
      smallOffsets(smallOffsets), layers(CountOp::create(builder, parts)) {}

Value LayerMemory::perBatch(int64_t elements) {
  return builder.times(layers->getResult(0), elements);
}

Value LayerMemory::perRound(int64_t elements) {
  return builder.times(CountOp::create(builder, roundParts), elements);
}

Value LayerMemory::view(const ScratchPlan::Region *region) {
  if (!region)
    return {};
  Value &made = views[region];
  if (!made) {
    SmallVector<int64_t> shape = {ShapedType::kDynamic};
    shape.append(region->shape);
    OpBuilder atStart(layers);
    made = ScratchOp::create(
        atStart, builder.getLoc(), MemRefType::get(shape, region->type),
        region->isForRound ? roundParts : parts, region->offset);
  }
  return made;
}

Value LayerMemory::view(Value value, Role role, int number) {
  return view(plan.find(value, role, number));
}

Value LayerMemory::sumsOf(unsigned stage) { return view(plan.findSums(stage)); }

Value LayerMemory::totals(Operation *op) {
  auto sum = plan.sums.find(op);
  if (sum == plan.sums.end())
    return view(op->getResult(0), Role::Result);
  auto [stage, first, count] = sum->second;
  if (plan.findSums(stage)->shape.front() == count)
    return sumsOf(stage);
  Value &made = views[op];
  if (!made) {
    Value begin = perBatch(first);
    made = builder.slice(sumsOf(stage), begin, perBatch(count));
  }
  return made;
}

Place LayerMemory::spill(Value value, Access access) {
  return {view(value, Role::Spill),
          plan.isDivided(buckets.stages.spaceOf(value)) ? Access::Local
                                                        : access};
}

Place LayerMemory::gemmResult(Operation *op, Access access) {
  bool isDivided =
      isa<dtopt::OrthogonalizeOp>(op) && blocks.plan->teamSize() > 1;
  return {gemmResults.at(op), isDivided ? Access::Local : access};
}

Place LayerMemory::smallState(unsigned index, Access access) {
  Value &made = views[&smallOffsets[index]];
  if (!made) {
    Value all =
        builder.buffer(BufferKind::SmallState, buckets.like.computeType);
    RuleShape shape = RuleShape::of(buckets.stages.states[index]->getResult(0));
    Value first = builder.index(smallOffsets[index]);
    made = builder.slice(
        all, first,
        builder.index(blocks.count() *
                      llvm::product_of(shape.sizesFor(blocks.shape))));
  }
  return {made, keptFormOf(access)};
}

Value LayerMemory::extent(Extent which) {
  size_t dimension = which == Extent::Rows ? 0 : 1;
  if (!extents[dimension])
    extents[dimension] =
        constant(builder, static_cast<double>(blocks.shape[dimension]),
                 builder.getF64Type());
  return extents[dimension];
}

} // namespace dtopt::sched
