// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Assigns a rule's values to stages, and chooses to recompute or spill each.

#include "dtopt/Analysis/RuleStages.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace dtopt {

/// Past this many values in all loops, later stages load what earlier ones have
/// made. Recomputing them would be quadratic in a rule's length.
constexpr size_t kMostRecomputed = 512;

SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

/// Whether it needs all of its operands before it gives any element.
static bool isBarrier(Operation *op) {
  return isa_and_present<AggregateOp, MatmulOp, OrthogonalizeOp>(op);
}

void RuleStages::assignStages() {
  perStep = {rule.getRate(), rule.getStep()};
  for (Operation &op : rule.getBody().front().without_terminator()) {
    SetVector<Value> inputs = inputsOf(&op);
    unsigned latest = 0;
    for (Value input : inputs)
      latest = std::max(latest, stageOf(input));
    auto areAll = [&](auto predicate) {
      return !isDtoptOp(&op) && llvm::all_of(inputs, predicate);
    };
    for (Value result : op.getResults()) {
      numbers[result] = latest + (isBarrier(&op) ? 1 : 0);
      if (isStoredTransposed(result, [&](Value operand) {
            return isTransposed(operand);
          }).value_or(false))
        transposed.insert(result);
      if (areAll([&](Value input) { return constant.contains(input); }))
        constant.insert(result);
      else if (isa<SettingOp>(op) || areAll([&](Value input) {
                 return constant.contains(input) || perStep.contains(input);
               }))
        perStep.insert(result);
    }
  }
}

const RuleStages &StagedRules::of(const ParamInfo &param) {
  RuleOp rule = param.cohort->rule->definition;
  bool rounds = ParamOp(param.op).getStorage().roundsStochastically();
  return known.try_emplace({rule, rounds}, rule, rounds).first->second;
}

RuleStages::RuleStages(RuleOp rule, bool roundsState)
    : rule(rule), states(rule.getOps<StateOp>()),
      results(rule.getBody().front().back().getOperands()) {
  assignStages();
  unsigned last = stageOf(newWeight());
  for (auto [index, state] : llvm::enumerate(states)) {
    writingStages.push_back(std::max(stageOf(state), stageOf(newState(index))));
    last = std::max(last, writingStages.back());
  }
  stages.resize(last + 1);
  for (auto [state, stage] : llvm::zip(states, writingStages))
    if (roundsState || RuleShape::of(state.getType()) != RuleShape::weight())
      stage = last;

  for (auto [index, stage] : llvm::enumerate(writingStages)) {
    loopFor(stage, spaceOf(states[index])).states.push_back(index);
    need(newState(index), stage);
  }
  loopFor(last, RuleShape::weight()).writesWeight = true;
  need(newWeight(), last);
  for (Stage &stage : stages)
    llvm::sort(stage.loops,
               [](const Loop &a, const Loop &b) { return a.space > b.space; });
}

RuleStages::Loop &RuleStages::loopFor(unsigned stage, RuleShape space) {
  SmallVectorImpl<Loop> &loops = stages[stage].loops;
  Loop *found = llvm::find_if(
      loops, [&](const Loop &loop) { return loop.space == space; });
  return found != loops.end() ? *found : loops.emplace_back(Loop{space});
}

Value RuleStages::rootOf(Value operand) {
  while (auto transpose = operand.getDefiningOp<TransposeOp>())
    operand = transpose.getInput();
  return operand;
}

std::optional<unsigned> RuleStages::findInState(Value value,
                                                unsigned stage) const {
  for (auto [index, written] : llvm::enumerate(writingStages))
    if (written < stage && newState(index) == value &&
        RuleShape::of(value) == RuleShape::weight())
      return index;
  return std::nullopt;
}

/// Only state of the weight's shape is overwritten before the last stage.
bool RuleStages::isAvailable(Value value, unsigned stage) {
  Operation *op = value.getDefiningOp();
  if (!op || isBarrier(op) || spaceOf(value) != RuleShape::weight() ||
      findInState(value, stage) || isInScratch(value, stage))
    return true;
  if (auto known = available.find({value, stage}); known != available.end())
    return known->second;
  auto state = dyn_cast<StateOp>(op);
  bool isThere =
      (!state ||
       stage <= writingStages[llvm::find(states, state) - states.begin()]) &&
      llvm::all_of(op->getOperands(),
                   [&](Value input) { return isAvailable(input, stage); });
  return available[{value, stage}] = isThere;
}

void RuleStages::spill(Value value) {
  spilled.insert(value);
  loopFor(stageOf(value), spaceOf(value)).spilled.insert(value);
  need(value, stageOf(value));
}

void RuleStages::addBarrier(Operation *op) {
  unsigned stage = stageOf(op->getResult(0)) - 1;
  if (!isa<MatmulOp>(op)) {
    loopFor(stage, spaceOf(op->getOperand(0))).aggregates.push_back(op);
    need(op->getOperand(0), stage);
  }
  if (isa<AggregateOp>(op))
    return;
  stages[stage].gemms.push_back(op);
  for (Value operand : op->getOperands())
    if (Value root = rootOf(operand);
        isa<OrthogonalizeOp>(op) || !root.getDefiningOp<MatmulOp>())
      spill(root);
    else
      need(root, stage);
}

void RuleStages::need(Value value, unsigned stage) {
  if (!needed.insert({value, stage}).second || findInState(value, stage) ||
      isInScratch(value, stage))
    return;
  Operation *op = value.getDefiningOp();
  if (perStep.contains(value) && value.getType().isF64()) {
    stepScalars.insert(value);
  } else if (isBarrier(op)) {
    if (barriers.insert(op).second)
      addBarrier(op);
  } else if (stageOf(value) < stage &&
             (!isAvailable(value, stage) ||
              (needed.size() > kMostRecomputed && isa_and_present<MapOp>(op) &&
               spaceOf(value) == RuleShape::weight()))) {
    spill(value);
  } else if (op) {
    if (isa<StateOp>(op) && op->getNumOperands() > 0)
      stepScalars.insert(rule.getStep());
    for (Value input : inputsOf(op))
      need(input, stage);
  }
}

} // namespace dtopt
