// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Gives terms to the values that ops compute.

#include "Tracer.h"

#include "Folding.h"
#include "Import/Importers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace dtopt {

using Kind = Term::Kind;

static bool isBoolean(Value value) { return value.getType().isInteger(1); }

const Term *Tracer::privateValue(Value value, Divergence divergence) {
  return terms.make({.kind = Kind::Source,
                     .numbers = {trace.rank, privateValues++,
                                 static_cast<int64_t>(divergence)},
                     .divergence = divergence,
                     .type = value.getType(),
                     .origin = value.getLoc()});
}

const Term *Tracer::undefinedValue(Value value, Location origin) {
  return terms.make({.kind = Kind::Source,
                     .numbers = {trace.rank, privateValues++, -1},
                     .divergence = Divergence::Unknown,
                     .type = value.getType(),
                     .isUndefined = true,
                     .origin = origin});
}

Tracer::Counter Tracer::advance(const void *counted) {
  Counter &counter = state.counters[counted];
  counter.isUncertain |= !guard->operands.empty();
  return {counter.next++, counter.isUncertain};
}

const Term *Tracer::sharedValue(Value value, Attribute tag, int64_t scope,
                                Counter count, Divergence divergence) {
  return terms.make(
      {.kind = Kind::Source,
       .tag = ArrayAttr::get(value.getContext(),
                             {tag, TypeAttr::get(value.getType())}),
       .numbers = {scope, count.next, count.isUncertain},
       .divergence = divergence,
       .type = value.getType(),
       .isFixed = !count.isUncertain,
       .origin = value.getLoc()});
}

const Term *Tracer::argumentValue(FunctionOpInterface function,
                                  unsigned index) {
  Value argument = function.getArgument(index);
  if (Attribute name = function.getArgAttr(index, attr::kUniform))
    return sharedValue(argument, name, /*scope=*/-1, {}, Divergence::Same);
  return privateValue(argument, Divergence::PerRank);
}

Terms Tracer::promisedResults(Operation *op) {
  // Without a name, the promise relates only this op's runs to each other.
  Attribute name = op->getAttr(attr::kUniform);
  if (!isa<StringAttr>(name))
    name = OpaqueLoc::get(op, op->getLoc());
  Counter count = advance(name.getAsOpaquePointer());
  return llvm::map_to_vector<4>(op->getResults(), [&](OpResult result) {
    return sharedValue(result, name, result.getResultNumber(), count,
                       Divergence::Same);
  });
}

Tracer::Results Tracer::runLocal(foreign::LocalOp op) {
  if (!op.getGroupAttr())
    return Terms{privateValue(op, Divergence::PerRank)};
  FailureOr<const GroupInfo *> group = enterGroup(op, op.getGroupAttr());
  if (failed(group))
    return failure();
  return Terms{sharedValue(op, OpaqueLoc::get(op.getOperation(), op.getLoc()),
                           (*group)->layout.leader(trace.rank), {},
                           Divergence::PerInstance)};
}

Terms Tracer::unknownResults(Operation *op, const Terms &inputs) {
  bool differs = op->getName().getStringRef() == "tensor.empty" ||
                 llvm::any_of(inputs, [](const Term *input) {
                   return input->divergence == Divergence::PerRank;
                 });
  return llvm::map_to_vector<4>(op->getResults(), [&](Value result) {
    return privateValue(result,
                        differs ? Divergence::PerRank : Divergence::Unknown);
  });
}

/// Equal for ops that compute the same function, also in different entries.
/// Null for an op that is not deterministic.
static Attribute keyOf(Operation *op) {
  if (!isDeterministic(op))
    return {};
  if (op->getNumRegions() > 0 || hasFastMath(op))
    return OpaqueLoc::get(op, op->getLoc());
  Builder builder(op->getContext());
  // Only a registered op has its properties among its attributes.
  Attribute properties =
      op->isRegistered() ? Attribute() : op->getPropertiesAsAttribute();
  // StableHLO's signed and unsigned numbers share their terms.
  TypeRange operands = foreign::isHlo(op->getName())
                           ? TypeRange(op->getOperands())
                           : TypeRange();
  return builder.getArrayAttr(
      {op->getName().getIdentifier(), op->getAttrDictionary(),
       properties ? properties : builder.getUnitAttr(),
       TypeAttr::get(builder.getFunctionType(operands, op->getResultTypes()))});
}

/// Whether the op writes all of this destination without reading it, as is
/// usual for a tensor.empty.
static bool isOverwritten(OpOperand &operand) {
  if (auto insert = dyn_cast<tensor::InsertOp>(operand.getOwner()))
    return &operand == &insert.getDestMutable() &&
           insert.getType().hasStaticShape() &&
           insert.getType().getNumElements() == 1;
  auto op = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  return op && op.isDpsInit(&operand) && op.hasPureTensorSemantics() &&
         !op.hasDynamicShape() && !op.payloadUsesValueFromOperand(&operand) &&
         op.getMatchingIndexingMap(&operand).isPermutation();
}

const Term *Tracer::apply(Operation *op, const Terms &inputs, unsigned result) {
  // LLVM may treat each inlined copy of such an op in another way.
  size_t copy = context.fastMathOps.contains(op) ? size_t{callPath} : 0;
  const Term *term =
      terms.make({.kind = Kind::Apply,
                  .tag = context.opKeys.at(op),
                  .numbers = {result, static_cast<int64_t>(copy)},
                  .operands = {inputs.begin(), inputs.end()},
                  .type = op->getResult(result).getType(),
                  .origin = op->getLoc(),
                  .op = op});
  if (term->kind != Kind::Apply || op->getNumRegions() > 0)
    return term;
  auto [entry, isNew] = context.folded.try_emplace(term, term);
  if (isNew) {
    auto constants = llvm::map_to_vector(inputs, [](const Term *input) {
      return input->kind == Kind::Constant ? input->tag : Attribute();
    });
    if (isUndefinedFor(op, constants))
      entry->second = nullptr;
    else if (Attribute constant = foldExactly(op, constants, result))
      entry->second = terms.constant(constant);
  }
  return entry->second ? entry->second
                       : undefinedValue(op->getResult(result), op->getLoc());
}

/// Brings conditions into a normal form, in which opposite ones are recognized.
const Term *Tracer::evaluateLogic(Operation *op, const Terms &inputs) {
  if (isa<arith::SelectOp>(op) && isBoolean(op->getOperand(0)))
    return terms.selection(inputs[0], inputs[1], inputs[2]);
  if (op->getNumResults() != 1 || !isBoolean(op->getResult(0)))
    return nullptr;
  if (isa<arith::AndIOp>(op))
    return terms.conjunction(inputs[0], inputs[1]);
  if (isa<arith::OrIOp>(op))
    return terms.negation(terms.conjunction(terms.negation(inputs[0]),
                                            terms.negation(inputs[1])));
  if (isa<arith::XOrIOp>(op))
    for (unsigned side : {0, 1})
      if (std::optional<int64_t> flip = inputs[side]->asInteger())
        return *flip != 0 ? terms.negation(inputs[1 - side]) : inputs[1 - side];
  return evaluateComparison(op, inputs);
}

/// An op on a choice between constants is a choice between its results. That
/// finds the condition behind a flag that was widened, or added to.
const Term *Tracer::applyToEachArm(Operation *op, Terms inputs) {
  auto isConstant = [](const Term *term) { return term->asInteger(); };
  auto *open = llvm::find_if_not(inputs, isConstant);
  if (op->getNumResults() != 1 || op->getNumRegions() > 0 ||
      !op->getResult(0).getType().isIntOrIndex() || open == inputs.end() ||
      !std::all_of(open + 1, inputs.end(), isConstant))
    return nullptr;
  Terms choice;
  if ((*open)->isBoolean())
    choice = {*open, terms.boolean(true), terms.boolean(false)};
  else if ((*open)->kind == Kind::Select)
    llvm::append_range(choice, (*open)->operands);
  for (const Term *&arm : llvm::drop_begin(choice, choice.empty() ? 0 : 1)) {
    if (!isConstant(arm))
      return nullptr;
    *open = arm;
    arm = apply(op, inputs, 0);
    if (!isConstant(arm))
      return nullptr;
  }
  return choice.empty() ? nullptr
                        : terms.selection(choice[0], choice[1], choice[2]);
}

/// The import casts between types that hold one value, such as a scalar and its
/// tensor. Only a scalar must have a term of its own type.
static bool keepsTerm(Operation *op, const Terms &inputs) {
  if (!isa<foreign::CastOp>(op))
    return false;
  Type type = op->getResult(0).getType();
  return !type.isIntOrIndexOrFloat() || inputs[0]->type == type;
}

Terms Tracer::evaluate(Operation *op) {
  Terms inputs = lookup(op->getOperands());
  // Poison spreads to all that uses it, but not from an arm that is not chosen.
  for (const Term *input : ArrayRef(inputs).take_front(
           isa<arith::SelectOp>(op) ? 1 : inputs.size()))
    if (input->isUndefined)
      return llvm::map_to_vector<4>(op->getResults(), [&](Value result) {
        return undefinedValue(result, input->origin);
      });
  if (keepsTerm(op, inputs))
    return inputs;
  if (const Term *logic = evaluateLogic(op, inputs))
    return {logic};
  for (OpOperand &operand : op->getOpOperands())
    if (isOverwritten(operand))
      inputs[operand.getOperandNumber()] = terms.boolean(false);
  if (op->hasTrait<OpTrait::IsCommutative>())
    llvm::sort(inputs, Term::isOlder);
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
    inputs.push_back(termOf(use->get()));
  });

  auto [key, isNew] = context.opKeys.try_emplace(op);
  if (isNew) {
    key->second = keyOf(op);
    if (hasFastMath(op))
      context.fastMathOps.insert(op);
  }
  if (!key->second)
    return unknownResults(op, inputs);
  if (const Term *choice = applyToEachArm(op, inputs))
    return {choice};
  if (const Term *sum = evaluateArithmetic(op, inputs))
    return {sum};
  return llvm::map_to_vector<4>(
      llvm::seq(op->getNumResults()),
      [&](unsigned i) { return apply(op, inputs, i); });
}

} // namespace dtopt
