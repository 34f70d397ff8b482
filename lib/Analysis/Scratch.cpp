// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lays out a layer's spills, partial results and GEMM operands in scratch
// memory.

#include "dtopt/Analysis/Scratch.h"

#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "dtopt/Schedule/Ops.h"
#include "dtopt/Support/Alignment.h"

using namespace mlir;

namespace dtopt {

WorkTypes workTypesOf(const Target &target, const ParamInfo &param) {
  FloatType compute = ParamOp(param.op).getComputeType();
  const RuleInfo *rule = param.cohort->rule;
  if (!rule || !rule->orthogonalization)
    return {compute, compute, compute};
  Builder builder(param.op);
  auto operand =
      cast_if_present<FloatType>(rule->orthogonalization->iterationType);
  if (!operand)
    operand = target.hasTensorCores ? builder.getF16Type() : compute;
  // Some CPUs have bf16 GEMMs too.
  bool isNative = target.hasTensorCores || operand.isF64() ||
                  (target.device == DeviceKind::Cpu && operand.isBF16());
  return {compute, operand, isNative ? operand : builder.getF32Type()};
}

Accumulation::Accumulation(const RuleStages &stages, Operation *op) {
  auto aggregate = dyn_cast<AggregateOp>(op);
  if (!aggregate)
    return;
  kind = aggregate.getKind();
  if (!RuleShape::of(aggregate.getResult()).isNumber())
    per = (aggregate.getPer() == Line::Row) !=
                  stages.isTransposed(aggregate.getInput())
              ? Line::Row
              : Line::Column;
}

int64_t Accumulation::countPartials(const Target &target,
                                    MatrixShape space) const {
  if (target.kernels != Target::Kernels::Gpu || per == Line::Row)
    return 1;
  if (per == Line::Column)
    return std::min(space[0], kMaxColumnPartials);
  return std::min(llvm::divideCeilSigned(space[0] * space[1], kBlockElements),
                  sched::kMaxPartials);
}

ScratchPlan::ScratchPlan(const RuleStages &stages, const BlockClass &blocks,
                         const Target &target, WorkTypes types)
    : stages(stages), blocks(blocks), target(target), types(types),
      members(blocks.plan->teamSize()), localElements(blocks.localElements()) {
  FloatType wide = Float64Type::get(types.compute.getContext());
  for (auto [number, stage] : llvm::enumerate(stages.stages)) {
    int64_t summed = 0;
    for (const RuleStages::Loop &loop : stage.loops)
      addLoop(number, loop, summed);
    if (summed > 0)
      add(nullptr, Role::Result, summed, wide, static_cast<int>(number));
    for (Operation *gemm : stage.gemms)
      if (auto iteration = dyn_cast<OrthogonalizeOp>(gemm))
        addIteration(iteration);
      else
        addGemm(cast<MatmulOp>(gemm));
  }
}

void ScratchPlan::add(Value value, Role role, ArrayRef<int64_t> shape,
                      FloatType type, int number) {
  int64_t layers = role >= Role::Normalized ? blocks.plan->layersInRound() : 1;
  if (regions
          .try_emplace(
              {value, static_cast<unsigned>(role), number},
              Region{bytes, llvm::to_vector<3>(shape), type, layers > 1})
          .second)
    bytes += alignBuffer(llvm::divideCeilSigned(
        llvm::product_of(shape) * type.getWidth() / 8, layers));
}

void ScratchPlan::addMatrices(Value value, Role role, MatrixShape shape,
                              FloatType type) {
  add(value, role, {blocks.count(), shape[0], shape[1]}, type);
}

const ScratchPlan::Region *ScratchPlan::find(Value value, Role role,
                                             int number) const {
  auto found = regions.find({value, static_cast<unsigned>(role), number});
  return found == regions.end() ? nullptr : &found->second;
}

void ScratchPlan::addLoop(unsigned stage, const RuleStages::Loop &loop,
                          int64_t &summed) {
  FloatType wide = Float64Type::get(types.compute.getContext());
  MatrixShape space = loop.space.sizesFor(blocks.shape);
  for (Value value : loop.spilled)
    if (isDivided(loop.space))
      add(value, Role::Spill, localElements, types.compute);
    else
      addMatrices(value, Role::Spill, space, types.compute);
  for (Operation *op : loop.aggregates) {
    Accumulation how(stages, op);
    Value result = op->getResult(0);
    int64_t count = blocks.count() * how.countResults(space);
    if (int64_t partials = how.countPartials(target, space); partials > 1)
      add(result, Role::Partials, count * partials, wide);
    if (isa<OrthogonalizeOp>(op) || how.isSum()) {
      if (isDivided(loop.space) || members == 1) {
        sums[op] = {stage, summed, count};
        summed += count;
        continue;
      }
    } else if (isDivided(loop.space)) {
      add(result, Role::Gathered, members * count, wide);
    }
    add(result, Role::Result, count, wide);
  }
}

void ScratchPlan::addIteration(OrthogonalizeOp op) {
  const MatrixPlan &plan = *blocks.plan;
  Operand operand = plan.operandOf(blocks.shape);
  int64_t round = plan.layersInRound(), count = blocks.countOperands();
  if (round > 1)
    add(op, Role::Normalized, round * localElements, types.storage);
  if (plan.route == Route::ToOwner) {
    if (plan.spread > 1)
      add(op, Role::Share, members * localElements, types.storage);
    add(op, Role::Received, members * localElements, types.storage);
  }
  for (Role role : {Role::Operands, Role::Spare})
    add(op, role, {count, operand.shape[0], operand.shape[1]}, types.storage);
  for (int square = 0; square < (plan.isGram() ? 4 : 2); ++square)
    add(op, Role::Square, {count, operand.side(), operand.side()},
        types.storage, square);
}

void ScratchPlan::addGemm(MatmulOp op) {
  for (Value operand : op->getOperands())
    if (Value root = RuleStages::rootOf(operand);
        !root.getDefiningOp<MatmulOp>() && isDivided(stages.spaceOf(root))) {
      add(root, Role::Gathered, members * localElements, types.compute,
          /*number=*/1);
      addMatrices(root, Role::Whole, blocks.shape, types.compute);
    }
  addMatrices(op, Role::Result, stages.spaceOf(op).sizesFor(blocks.shape),
              types.compute);
}

int64_t countScratchBytes(const RuleStages &stages, const MatrixPlan &plan,
                          const Target &target, WorkTypes types) {
  int64_t most = 0;
  for (const BlockClass &blocks : BlockClass::allOf(plan))
    most = std::max(most, ScratchPlan(stages, blocks, target, types).bytes);
  return most;
}

int64_t countSmallState(const RuleInfo &rule, const MatrixLayout &layout) {
  int64_t elements = 0;
  for (const RuleInfo::State &state : rule.states)
    if (state.shape != RuleShape::weight())
      for (const MatrixBlock &block : layout.blocks())
        elements += llvm::product_of(state.shape.sizesFor(block.shape));
  return elements;
}

} // namespace dtopt
