#include "LearningRate.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

/// A rate is followed back through this many selects, branches and calls, on
/// the C++ stack. Behind them it stays narrow, and gets the warning.
constexpr int kMaxMergeDepth = 256;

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

/// `rate`, then each value that it is a cast of. In a graph region they may
/// form a cycle.
static SmallVector<Value> castChainOf(Value rate) {
  llvm::SmallSetVector<Value, 4> chain;
  while (rate && chain.insert(rate))
    rate = stepBack(rate);
  return llvm::to_vector(chain);
}

static Value originOf(Value rate) { return castChainOf(rate).back(); }

/// Replaces `op` by one with a further result, and gives that. `op` is only
/// detached, so that its address is not used again.
static Value appendResult(Operation *op, Type type) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                       op->getResultTypes(),
                       op->getAttrDictionary().getValue());
  state.addTypes(type);
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  Operation *longer = OpBuilder(op).create(state);
  op->replaceAllUsesWith(longer->getResults().drop_back());
  op->dropAllReferences();
  op->remove();
  return longer->getResults().back();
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

/// Whether all that uses `function` is in `calls`, so that its type can change.
bool RateCaster::isOnlyCalled(Operation *op) {
  auto function = dyn_cast_if_present<func::FuncOp>(op);
  if (!function || !function.isPrivate() || function.isExternal())
    return false;
  SmallVector<Operation *> callers = calls.lookup(function);
  auto uses = SymbolTable::getSymbolUses(function, function->getParentOp());
  return uses && llvm::range_size(*uses) == callers.size() &&
         llvm::all_of(callers, llvm::IsaPred<func::CallOp>);
}

/// Appends to each of the operands' owners the operand's value as `type`.
void RateCaster::passAlong(ArrayRef<OpOperand *> narrow, FloatType type) {
  // All are appended first, since a cast may come back to these ops.
  SmallVector<std::pair<Operation *, unsigned>> twins;
  for (OpOperand *operand : narrow)
    twins.emplace_back(operand->getOwner(), operand->getOperandNumber());
  for (auto &[op, index] : twins) {
    Value value = op->getOperand(index);
    index = op->getNumOperands();
    op->insertOperands(index, value);
  }
  for (auto [op, index] : twins) {
    Value wide = castTo(current(op)->getOperand(index), type);
    current(op)->setOperand(index, wide);
  }
}

Operation *RateCaster::current(Operation *op) {
  while (Operation *successor = replaced.lookup(op))
    op = successor;
  return op;
}

Value RateCaster::current(Value value) {
  auto result = dyn_cast<OpResult>(value);
  return result
             ? current(result.getOwner())->getResult(result.getResultNumber())
             : value;
}

/// Gives `op` a result of `type` that stands for its result `index`.
Value RateCaster::addTwinResult(Operation *op, unsigned index, FloatType type) {
  Value twin = appendResult(op, type);
  replaced[op] = twin.getDefiningOp();
  return casts[{twin.getDefiningOp()->getResult(index), type}] = twin;
}

/// Adds a wide twin of a value that a select, a branch or a call passes on.
/// Gives null for any other.
Value RateCaster::widenMerge(Value merge, FloatType type) {
  SmallVector<OpOperand *> incoming = findIncoming(merge);
  if (auto argument = dyn_cast<BlockArgument>(merge)) {
    Operation *owner = argument.getOwner()->getParentOp();
    if (!argument.getOwner()->isEntryBlock() || !isOnlyCalled(owner))
      return {};
    auto function = cast<func::FuncOp>(owner);
    if (failed(function.insertArgument(function.getNumArguments(), type, {},
                                       merge.getLoc())))
      return {};
    Value twin = casts[{merge, type}] = function.getArguments().back();
    passAlong(incoming, type);
    return twin;
  }

  Operation *op = merge.getDefiningOp();
  unsigned index = cast<OpResult>(merge).getResultNumber();
  if (op->hasAttr(attr::kUniform))
    return {};
  if (auto select = dyn_cast<arith::SelectOp>(op);
      select && select.getCondition().getType().isInteger(1)) {
    OpBuilder builder(select);
    Operation *twin = builder.clone(*op);
    twin->getResult(0).setType(type);
    casts[{merge, type}] = twin->getResult(0);
    for (unsigned arm : {1, 2})
      twin->setOperand(arm, castTo(twin->getOperand(arm), type));
    bypassed.insert(select);
    return twin->getResult(0);
  }
  Value twin;
  if (isa<scf::IfOp, scf::IndexSwitchOp>(op)) {
    twin = addTwinResult(op, index, type);
  } else if (auto call = dyn_cast<func::CallOp>(op);
             call && isOnlyCalled(call.resolveCallableInTable(&symbols))) {
    auto function = cast<func::FuncOp>(call.resolveCallableInTable(&symbols));
    if (failed(function.insertResult(function.getNumResults(), type, {})))
      return {};
    for (Operation *&caller : calls[function]) {
      Value added = addTwinResult(caller, index, type);
      twin = caller == op ? added : twin;
      caller = added.getDefiningOp();
    }
  } else {
    return {};
  }
  auto number = cast<OpResult>(twin).getResultNumber();
  passAlong(incoming, type);
  return current(op)->getResult(number);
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
  SmallVector<Value> chain = castChainOf(rate);
  Value origin = chain.back();
  for (Value cast : llvm::drop_end(chain))
    bypassed.insert(cast.getDefiningOp());
  if (Value known = casts.lookup({origin, type}))
    return current(known);
  llvm::SaveAndRestore deeper(mergeDepth, mergeDepth + 1);
  if (Value twin = mergeDepth <= kMaxMergeDepth && losesDigits(origin, type)
                       ? widenMerge(origin, type)
                       : Value())
    return casts[{origin, type}] = twin;
  // The program's own cast will do if no digits were lost before it.
  for (Value value : llvm::reverse(chain)) {
    if (value.getType() == type)
      return value;
    if (widthOf(value) < std::min(widthOf(origin), type.getWidth()))
      break;
  }
  return casts[{origin, type}] = convert(origin, type);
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

void RateCaster::eraseLeftovers() {
  auto eraseIfUnused = [](Operation *op) {
    if (!op->use_empty())
      return false;
    op->erase();
    return true;
  };
  for (auto [op, successor] : replaced)
    op->erase();
  replaced.clear();
  while (bypassed.remove_if(eraseIfUnused)) {
  }
  casts.clear();
}

} // namespace dtopt
