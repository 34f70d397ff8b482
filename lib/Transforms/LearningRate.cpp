// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Threads a wide copy of a learning rate through selects, branches and calls.

#include "LearningRate.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

/// A rate is followed back through this many selects, branches and calls, on
/// the C++ stack. Behind them it stays narrow, and gets the warning.
constexpr int kMaxMergeDepth = 256;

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

/// Whether `merge` is passed on by a select, a branch, a jump or a call that
/// can also pass on a twin: a wider copy of the same value.
bool RateCaster::canWiden(Value merge) {
  if (auto argument = dyn_cast<BlockArgument>(merge)) {
    Block *block = argument.getOwner();
    if (block->isEntryBlock())
      return isOnlyCalled(block->getParentOp());
    return llvm::all_of(block->getUsers(),
                        llvm::IsaPred<cf::BranchOp, cf::CondBranchOp>);
  }
  Operation *op = merge.getDefiningOp();
  if (op->hasAttr(attr::kUniform))
    return false;
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return select.getCondition().getType().isInteger(1);
  if (auto call = dyn_cast<func::CallOp>(op))
    return isOnlyCalled(call.resolveCallableInTable(&flow.symbols));
  return isa<scf::IfOp, scf::IndexSwitchOp>(op);
}

/// Whether twins would bypass a cast that costs `rate` digits of `type`.
bool RateCaster::losesDigits(Value rate, FloatType type) {
  llvm::SmallSetVector<Value, 8> origins;
  origins.insert(rate);
  for (size_t next = 0; next < origins.size(); ++next) {
    if (!canWiden(origins[next]))
      continue;
    for (OpOperand *operand : flow.findIncoming(origins[next])) {
      SmallVector<Value> chain = castChainOf(operand->get());
      unsigned needed = std::min(widthOf(chain.back()), type.getWidth());
      if (llvm::any_of(chain, [&](Value one) { return widthOf(one) < needed; }))
        return true;
      origins.insert(chain.back());
    }
  }
  return false;
}

/// Whether only direct calls use `function`, so that its type can change.
bool RateCaster::isOnlyCalled(Operation *op) {
  auto function = dyn_cast_if_present<func::FuncOp>(op);
  if (!function || !function.isPrivate() || function.isExternal())
    return false;
  auto [known, isNew] = onlyCalled.try_emplace(op);
  if (isNew) {
    SmallVector<Operation *> callers = flow.calls.lookup(function);
    auto uses = SymbolTable::getSymbolUses(function, function->getParentOp());
    known->second = uses && llvm::range_size(*uses) == callers.size() &&
                    llvm::all_of(callers, llvm::IsaPred<func::CallOp>);
  }
  return known->second;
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

Value RateCaster::widenJumps(BlockArgument merge, FloatType type) {
  Block *block = merge.getOwner();
  BlockArgument twin = block->addArgument(type, merge.getLoc());
  casts[{merge, type}] = twin;
  auto passedBy = [](BlockOperand &jump) {
    return cast<BranchOpInterface>(jump.getOwner())
        .getSuccessorOperands(jump.getOperandNumber());
  };
  // All are appended first, since a cast may come back to these ops.
  for (BlockOperand &jump : block->getUses())
    passedBy(jump).append(passedBy(jump)[merge.getArgNumber()]);
  for (BlockOperand &jump : block->getUses()) {
    Value wide = castTo(passedBy(jump)[twin.getArgNumber()], type);
    passedBy(jump).slice(twin.getArgNumber(), 1).assign(wide);
  }
  return twin;
}

/// Adds the twin that canWiden() allows. Gives null if that fails.
Value RateCaster::widenMerge(Value merge, FloatType type) {
  SmallVector<OpOperand *> incoming = flow.findIncoming(merge);
  if (auto argument = dyn_cast<BlockArgument>(merge)) {
    if (!argument.getOwner()->isEntryBlock())
      return widenJumps(argument, type);
    auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (failed(function.insertArgument(function.getNumArguments(), type, {},
                                       merge.getLoc())))
      return {};
    Value twin = casts[{merge, type}] = function.getArguments().back();
    passAlong(incoming, type);
    return twin;
  }

  Operation *op = merge.getDefiningOp();
  unsigned index = cast<OpResult>(merge).getResultNumber();
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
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
  if (auto call = dyn_cast<func::CallOp>(op)) {
    auto function =
        cast<func::FuncOp>(call.resolveCallableInTable(&flow.symbols));
    if (failed(function.insertResult(function.getNumResults(), type, {})))
      return {};
    for (Operation *&caller : flow.calls[function]) {
      Value added = addTwinResult(caller, index, type);
      twin = caller == op ? added : twin;
      caller = added.getDefiningOp();
    }
  } else {
    twin = addTwinResult(op, index, type);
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
