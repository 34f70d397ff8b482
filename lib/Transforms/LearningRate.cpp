#include "LearningRate.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"

using namespace mlir;

namespace dtopt {

/// 0 for a value that holds no floats.
static unsigned widthOf(Value value) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(value));
  return type ? type.getWidth() : 0;
}

static bool holdsOneFloat(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (!tensor)
    return isa<FloatType>(value.getType());
  return widthOf(value) > 0 && tensor.hasStaticShape() &&
         tensor.getNumElements() == 1;
}

/// The same number before a cast or a change of container, or null.
static Value stepBack(Value value) {
  Operation *op = value.getDefiningOp();
  // A promise of equality is made for this value, not for the one before it.
  if (!op || op->hasAttr(attr::kUniform) ||
      !isa<arith::ExtFOp, arith::TruncFOp, tensor::ExtractOp,
           tensor::FromElementsOp, tensor::SplatOp, tensor::ExpandShapeOp,
           tensor::CollapseShapeOp>(op))
    return {};
  return holdsOneFloat(op->getOperand(0)) ? op->getOperand(0) : Value();
}

static Value originOf(Value rate) {
  while (Value earlier = stepBack(rate))
    rate = earlier;
  return rate;
}

RateCaster::RateCaster(ModuleOp module) {
  module.walk([&](CallOpInterface call) {
    if (Operation *callee = call.resolveCallableInTable(&symbols))
      calls[callee].push_back(call);
  });
}

/// The operands whose value `value` takes: of a select, a region's terminators,
/// a function's calls, or a callee's returns.
SmallVector<OpOperand *> RateCaster::findIncoming(Value value) {
  SmallVector<OpOperand *> incoming;
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (isa<arith::SelectOp>(op))
    return {&op->getOpOperand(1), &op->getOpOperand(2)};
  if (auto branch = dyn_cast<RegionBranchOpInterface>(op)) {
    RegionBranchInverseSuccessorMapping sources;
    branch.getSuccessorInputOperandMapping(sources);
    return llvm::to_vector(sources.lookup(value));
  }
  if (auto function = dyn_cast<func::FuncOp>(op);
      function && argument.getOwner()->isEntryBlock())
    for (Operation *call : calls.lookup(op))
      incoming.push_back(&call->getOpOperand(argument.getArgNumber()));
  if (auto call = dyn_cast<func::CallOp>(op))
    if (Operation *callee = call.resolveCallableInTable(&symbols))
      callee->walk([&](func::ReturnOp exit) {
        incoming.push_back(
            &exit->getOpOperand(cast<OpResult>(value).getResultNumber()));
      });
  return incoming;
}

/// Whether `rate` is narrower than `type` and than a value that it takes.
bool RateCaster::losesDigits(Value rate, FloatType type) {
  llvm::SmallSetVector<Value, 8> origins;
  origins.insert(originOf(rate));
  for (size_t next = 0; next < origins.size(); ++next)
    for (OpOperand *operand : findIncoming(origins[next]))
      origins.insert(originOf(operand->get()));
  return widthOf(rate) < type.getWidth() &&
         llvm::any_of(
             origins,
             [&](Value origin) { return widthOf(origin) > widthOf(rate); });
}

/// Adds a wide twin of a select or of a private function's argument.
Value RateCaster::widenMerge(Value merge, FloatType type) {
  if (auto select = merge.getDefiningOp<arith::SelectOp>();
      select && select.getCondition().getType().isInteger(1) &&
      !select->hasAttr(attr::kUniform)) {
    Value ifTrue = castTo(select.getTrueValue(), type);
    Value ifFalse = castTo(select.getFalseValue(), type);
    bypassed.insert(select);
    OpBuilder builder(select);
    return arith::SelectOp::create(builder, select.getLoc(),
                                   select.getCondition(), ifTrue, ifFalse);
  }
  auto argument = dyn_cast<BlockArgument>(merge);
  auto function =
      dyn_cast<func::FuncOp>(merge.getParentRegion()->getParentOp());
  if (!argument || !function || !function.isPrivate() ||
      !argument.getOwner()->isEntryBlock())
    return {};
  SmallVector<Operation *> callers = calls.lookup(function);
  auto uses = SymbolTable::getSymbolUses(function, function->getParentOp());
  if (!uses || llvm::range_size(*uses) != callers.size() ||
      !llvm::all_of(callers, llvm::IsaPred<func::CallOp>))
    return {};
  unsigned index = function.getNumArguments();
  if (failed(function.insertArgument(index, type, {}, merge.getLoc())))
    return {};
  // Known before the calls are visited, since one of them may be recursive.
  casts[{merge, type}] = function.getArgument(index);
  for (Operation *call : callers)
    call->insertOperands(index, call->getOperand(argument.getArgNumber()));
  for (Operation *call : callers)
    call->setOperand(index, castTo(call->getOperand(index), type));
  return function.getArgument(index);
}

Value RateCaster::convert(Value source, FloatType type) {
  ImplicitLocOpBuilder builder(source.getLoc(), source.getContext());
  builder.setInsertionPointAfterValue(source);
  if (auto tensor = dyn_cast<RankedTensorType>(source.getType())) {
    SmallVector<Value> indices;
    if (tensor.getRank() > 0)
      indices.assign(tensor.getRank(),
                     arith::ConstantIndexOp::create(builder, 0));
    source = tensor::ExtractOp::create(builder, source, indices);
  }
  if (widthOf(source) < type.getWidth())
    return arith::ExtFOp::create(builder, type, source);
  if (source.getType() != type)
    return arith::TruncFOp::create(builder, type, source);
  return source;
}

Value RateCaster::castTo(Value rate, FloatType type) {
  // The program's own cast will do if nothing narrower lies before it.
  Value origin = rate, existing;
  for (Value value = rate; value; value = stepBack(value)) {
    origin = value;
    if (!existing && value.getType() == type)
      existing = value;
    if (!stepBack(value))
      break;
    bypassed.insert(value.getDefiningOp());
    Value earlier = stepBack(value);
    if (widthOf(value) < type.getWidth() &&
        isa<arith::TruncFOp>(value.getDefiningOp()) &&
        widthOf(earlier) > widthOf(value))
      existing = {};
  }
  if (Value known = casts.lookup({origin, type}))
    return known;
  Value result = losesDigits(origin, type) ? widenMerge(origin, type) : Value();
  if (!result && existing)
    return existing;
  return casts[{origin, type}] = result ? result : convert(origin, type);
}

Value RateCaster::findNarrowSource(Value rate) {
  Value narrow;
  llvm::SmallSetVector<Value, 8> sources;
  sources.insert(rate);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value value = sources[next];
    if (widthOf(value) == 0)
      continue;
    if (widthOf(value) < 32)
      narrow = value;
    for (OpOperand *operand : findIncoming(value))
      sources.insert(operand->get());
    // Other ops, such as a model's, only inform the rate; they do not carry it.
    Operation *op = value.getDefiningOp();
    if (op && (isa<BroadcastOp, AllReduceOp>(op) ||
               llvm::is_contained({"arith", "math", "tensor"},
                                  op->getName().getDialectNamespace())))
      sources.insert_range(op->getOperands());
  }
  return narrow;
}

void RateCaster::eraseBypassedCasts() {
  auto eraseIfUnused = [](Operation *op) {
    if (!op->use_empty())
      return false;
    op->erase();
    return true;
  };
  while (bypassed.remove_if(eraseIfUnused)) {
  }
  casts.clear();
}

} // namespace dtopt
