// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Emits the loads, arithmetic and stores of an update for one element.

#include "RuleEvaluator.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace dtopt::sched {

Combiner combinerFor(Aggregate kind) {
  switch (kind) {
  case Aggregate::Min:
    return Combiner::Min;
  case Aggregate::Max:
    return Combiner::Max;
  case Aggregate::Norm:
    return Combiner::SumSquares;
  default:
    return Combiner::Sum;
  }
}

Access accessFor(const Accumulation &how) {
  if (!how.per)
    return Access::Matrix;
  return how.per == Line::Row ? Access::Row : Access::Column;
}

/// For a value that the kernel sees in this shape.
static Access accessFor(RuleShape seen) {
  if (seen.height == Extent::One)
    return seen.width == Extent::One ? Access::Matrix : Access::Column;
  return seen.width == Extent::One ? Access::Row : Access::Whole;
}

Value RuleEvaluator::buffer(BufferKind kind, Type element,
                            std::optional<int64_t> number) {
  Value &found = buffers[{kind, number}];
  if (!found)
    found = kernel.routine.buffer(kind, element, number);
  return found;
}

/// Loads the master copy, or the parameter where the host has written it since.
/// A target that cannot compare leaves that to dtopt_job_param_written.
Value RuleEvaluator::loadWeight() {
  auto narrow = cast<FloatType>(buckets.like.paramType);
  Value params = buffer(BufferKind::Parameters, narrow);
  const ParamStorage &storage = buckets.like.storage;
  if (!storage.master)
    return kernel.load(params, buckets.paramAccess(), type);
  Value kept = kernel.load(buffer(BufferKind::Master, storage.master),
                           Access::State, storage.master);
  if (storage.hasHalfMaster())
    return joinMaster(
        kernel, {kernel.load(params, buckets.paramAccess(), narrow), kept});
  if (buckets.plan.target->kernels == Target::Kernels::LibraryCalls)
    return kept;
  auto bitsOf = [&](Value value) -> Value {
    return arith::BitcastOp::create(
        kernel, kernel.getIntegerType(narrow.getWidth()), value);
  };
  Value shown = kernel.load(params, buckets.paramAccess(), narrow);
  Value expected = bitsOf(convert(kernel, kept, narrow));
  Value isUnwritten = arith::CmpIOp::create(kernel, arith::CmpIPredicate::eq,
                                            expected, bitsOf(shown));
  return arith::SelectOp::create(kernel, isUnwritten, kept,
                                 convert(kernel, shown, type));
}

Value RuleEvaluator::roundStochastically(Value value, unsigned draw) {
  if (!rounding)
    rounding.emplace(kernel, kernel.loadUniform(counter, CounterField::Count),
                     buckets.like.storage);
  return rounding->round(value, draw);
}

void RuleEvaluator::storeWeight(Value weight) {
  const ParamStorage &storage = buckets.like.storage;
  if (storage.isRescaled) {
    Value factor = lookUpFactor(
        kernel, buffer(BufferKind::Rescale, kernel.getF64Type()), storage);
    weight = arith::MulFOp::create(kernel, convert(kernel, weight, type),
                                   convert(kernel, factor, type));
  }
  Value master = weight;
  if (storage.hasHalfMaster()) {
    Halves halves = splitMaster(kernel, weight);
    weight = halves.upper;
    master = halves.lower;
  } else if (storage.roundsStochastically() && storage.element.isBF16()) {
    weight = roundStochastically(weight, 0);
  }
  if (storage.master)
    kernel.store(master, buffer(BufferKind::Master, storage.master),
                 Access::State);
  Value params = buffer(BufferKind::Parameters, storage.element);
  weight = convert(kernel, weight, storage.element);
  kernel.store(weight, params, buckets.paramAccess());
  if (fused.gathersParams)
    kernel.store(weight, params, buckets.paramAccess(),
                 NeighboursOp::create(kernel.routine, kernel.routine.bucket()));
}

Value RuleEvaluator::loadGradient() {
  Type stored = buckets.like.gradientType;
  Value gradients = buffer(BufferKind::Gradients, stored);
  Value factor = convert(kernel, buildFactor(kernel), type);
  // The node's sum is rounded as if it had been stored.
  Value sum =
      fused.takesGradients
          ? convert(kernel, kernel.take(gradients, Access::Bucket), stored)
          : kernel.load(gradients, buckets.gradientAccess(), stored);
  return arith::MulFOp::create(kernel, convert(kernel, sum, type), factor);
}

Place RuleEvaluator::placeOfState(unsigned index, Access access) {
  auto isDivided = [](StateOp state) {
    return RuleShape::of(state.getType()) == RuleShape::weight();
  };
  if (!isDivided(stages.states[index]))
    return memory->smallState(index, access);
  return {buffer(BufferKind::State, buckets.like.storage.state,
                 llvm::count_if(ArrayRef(stages.states).take_front(index),
                                isDivided)),
          Access::State};
}

Value RuleEvaluator::extent(Extent which) {
  Type wide = kernel.getF64Type();
  if (which == Extent::One)
    return constant(kernel, 1, wide);
  return kernel.pass(memory->extent(which));
}

Value RuleEvaluator::evaluateState(StateOp op, bool isTransposed) {
  RuleShape shape = RuleShape::of(op.getType());
  Type as = shape.isNumber() ? op.getType() : type;
  auto [place, access] =
      placeOfState(llvm::find(stages.states, op) - stages.states.begin(),
                   accessFor(shape.transposed(isTransposed)));
  Value kept = kernel.load(place, access, as);
  if (!op.getFirst())
    return kept;
  Value first = convert(kernel, get(op.getFirst(), isTransposed), as);
  Value step = get(RuleOp(stages.rule).getStep(), false);
  Value isFirst = arith::CmpFOp::create(kernel, arith::CmpFPredicate::OEQ, step,
                                        constant(kernel, 1, step.getType()));
  return arith::SelectOp::create(kernel, op.getLoc(), isFirst, first, kept);
}

Value RuleEvaluator::evaluateAggregate(AggregateOp op, Access access) {
  Value total = kernel.load(memory->totals(op), access, kernel.getF64Type());
  RuleShape input = RuleShape::of(op.getInput());
  if (op.getKind() == Aggregate::Norm)
    total = math::SqrtOp::create(kernel, total);
  if (op.getKind() == Aggregate::Mean) {
    Value rows = extent(op.getPer() == Line::Row ? Extent::One : input.height);
    Value columns =
        extent(op.getPer() == Line::Column ? Extent::One : input.width);
    total = arith::DivFOp::create(
        kernel, total, kernel.createOrFold<arith::MulFOp>(rows, columns));
  }
  return op.getType().isF64() ? total : convert(kernel, total, type);
}

/// The op with `type` in place of f64. Bits are those of an f64 all the same.
static SmallVector<Value> narrow(KernelBuilder &kernel, Operation &op,
                                 SmallVector<Value> operands, FloatType type) {
  auto narrowed = [&](Type written) {
    return written.isF64() ? type : written;
  };
  Type result = op.getResult(0).getType();
  if (FloatAttr number;
      result.isF64() && matchPattern(&op, m_Constant(&number)))
    return {constant(kernel, number.getValueAsDouble(), type)};
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return {convert(kernel, operands[0], narrowed(result))};
  if (isa<arith::BitcastOp>(op)) {
    Value bits = convert(kernel, operands[0], op.getOperand(0).getType());
    return {convert(kernel, arith::BitcastOp::create(kernel, result, bits),
                    narrowed(result))};
  }
  Operation *copy = kernel.clone(op);
  copy->setOperands(operands);
  for (Value value : copy->getResults())
    value.setType(narrowed(value.getType()));
  return copy->getResults();
}

void RuleEvaluator::evaluateMap(MapOp map, bool isTransposed) {
  Block &body = map.getBody().front();
  DenseMap<Value, Value> inside;
  auto bringIn = [&](Value outside) {
    Value value = get(outside, isTransposed);
    return value.getType().isF64() ? convert(kernel, value, type) : value;
  };
  auto lookUp = [&](Value value) {
    if (!inside.contains(value)) {
      auto element = dyn_cast<BlockArgument>(value);
      Value found = bringIn(element && element.getOwner() == &body
                                ? map.getInputs()[element.getArgNumber()]
                                : value);
      inside[value] = found;
    }
    return inside[value];
  };
  for (Operation &op : body.without_terminator()) {
    auto operands = llvm::map_to_vector(op.getOperands(), lookUp);
    for (auto [result, value] :
         llvm::zip(op.getResults(), narrow(kernel, op, operands, type)))
      inside[result] = value;
  }
  for (auto [result, yielded] :
       llvm::zip(map.getResults(), body.back().getOperands())) {
    Value value = lookUp(yielded);
    known.try_emplace({result, isTransposed}, value);
  }
}

Value RuleEvaluator::evaluate(Value value, bool isTransposed) {
  RuleOp rule = stages.rule;
  Access access = accessFor(RuleShape::of(value).transposed(isTransposed));
  auto load = [&](Place place) {
    return kernel.load(place.buffer, place.access,
                       value.getType().isF64() ? value.getType() : type);
  };
  if (std::optional<unsigned> state = stages.findInState(value, stage))
    return load(placeOfState(*state, access));
  if (stages.isInScratch(value, stage))
    return load(memory->spill(value, access));
  if (const auto *scalar = llvm::find(stages.stepScalars, value);
      scalar != stages.stepScalars.end())
    return kernel.loadUniform(counter, CounterField::FirstScalar + scalar -
                                           stages.stepScalars.begin());
  if (value == rule.getWeight())
    return loadWeight();
  if (value == rule.getGradient())
    return loadGradient();

  Operation *op = value.getDefiningOp();
  if (isa<MatmulOp, dtopt::OrthogonalizeOp>(op))
    return load(memory->gemmResult(op, access));
  if (auto aggregate = dyn_cast<AggregateOp>(op))
    return evaluateAggregate(aggregate, access);
  if (auto state = dyn_cast<StateOp>(op))
    return evaluateState(state, isTransposed);
  if (auto size = dyn_cast<ExtentOp>(op))
    return extent(size.getDimension() == Dimension::Rows ? Extent::Rows
                                                         : Extent::Columns);
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return get(transpose.getInput(), !isTransposed);
  if (auto map = dyn_cast<MapOp>(op)) {
    evaluateMap(map, isTransposed);
    return known.at({value, isTransposed});
  }
  IRMapping operands;
  for (Value operand : op->getOperands())
    operands.map(operand, get(operand, false));
  return kernel.clone(*op, operands)
      ->getResult(cast<OpResult>(value).getResultNumber());
}

Value RuleEvaluator::get(Value value, bool isTransposed) {
  isTransposed &= !RuleShape::of(value).isNumber();
  if (Value found = known.lookup({value, isTransposed}))
    return found;
  Value found = evaluate(value, isTransposed);
  return known[{value, isTransposed}] = found;
}

Value RuleEvaluator::getAsStored(Value value) {
  return get(value, stages.isTransposed(value));
}

/// All loads come before all stores, which may overwrite what they read.
void RuleEvaluator::buildLoop(const RuleStages::Loop &loop,
                              ArrayRef<Value> targets) {
  Value runs = kernel.loadUniform(counter, CounterField::Runs);
  GuardOp::create(kernel,
                  arith::CmpFOp::create(kernel, arith::CmpFPredicate::ONE, runs,
                                        constant(kernel, 0, runs.getType())));
  // Taking the neighbours' gradients also zeroes them.
  if (fused.takesGradients)
    get(RuleOp(stages.rule).getGradient(), false);
  SmallVector<std::pair<Value, Place>> stores;
  for (unsigned index : loop.states) {
    Value value = get(stages.newState(index),
                      stages.isTransposed(StateOp(stages.states[index])));
    Place place = placeOfState(index, Access::Whole);
    if (elementTypeOf(place.buffer).isBF16())
      value = roundStochastically(value, index + 1);
    stores.emplace_back(value, place);
  }
  for (Value value : loop.spilled)
    stores.emplace_back(getAsStored(value),
                        memory->spill(value, Access::Whole));
  auto terms = llvm::map_to_vector(loop.aggregates, [&](Operation *op) {
    return getAsStored(op->getOperand(0));
  });
  Value weight = loop.writesWeight ? get(stages.newWeight(), false) : Value();

  for (auto [op, term, target] : llvm::zip(loop.aggregates, terms, targets)) {
    Accumulation how(stages, op);
    AccumulateOp::create(kernel, op->getLoc(), combinerFor(how.kind), term,
                         kernel.element(target, accessFor(how)), Value());
  }
  for (auto [value, place] : stores)
    kernel.store(value, place.buffer, place.access);
  if (weight)
    storeWeight(weight);
  if (fused.clearsGradients)
    kernel.storeZero(buffer(BufferKind::Gradients, buckets.like.gradientType),
                     Access::Bucket);
}

void RuleEvaluator::buildOnlyLoop(Fused how) {
  fused = how;
  buildLoop(stages.stages.front().loops.front(), {});
}

} // namespace dtopt::sched
