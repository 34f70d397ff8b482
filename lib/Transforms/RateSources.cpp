// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The backward data-flow search behind [lr-precision], through control flow,
// memory and messages.

#include "RateSources.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {

static bool isBuffer(Value value) {
  return isa<BaseMemRefType, LLVM::LLVMPointerType>(value.getType());
}

/// Whether the numbers of `input` go on to `output`. Those of a model's op that
/// reduces many values to a few only influence a rate.
static bool carriesOver(Operation *op, Value input, Value output) {
  auto from = dyn_cast<ShapedType>(input.getType());
  auto to = dyn_cast<ShapedType>(output.getType());
  return !from || !from.hasRank() ||
         llvm::all_of(from.getShape(),
                      [](int64_t size) { return size == 1; }) ||
         (to && to.hasRank() && from.getShape() == to.getShape()) ||
         op->getName().getStringRef().ends_with("slice") ||
         llvm::is_contained({"affine", "arith", "bufferization", "dtopt",
                             "linalg", "llvm", "math", "memref", "tensor",
                             "vector"},
                            op->getName().getDialectNamespace());
}

/// What `op` may make `output` from: a result, a buffer that it writes, or an
/// argument of its regions.
void RateSources::addInputs(Operation *op, Value output) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  // A reduction belongs to the model, not to the learning-rate schedule.
  if (structured && structured.getNumReductionLoops() > 0)
    return;
  // Where the types show that values correspond by place, only that one counts.
  auto add = [&](ValueRange inputs, ValueRange outputs) {
    size_t place = llvm::find(outputs, output) - outputs.begin();
    if (place < outputs.size() &&
        (TypeRange(inputs) == TypeRange(outputs) ||
         (structured && inputs.size() == outputs.size())))
      inputs = inputs.slice(place, 1);
    for (Value input : inputs)
      if (carriesOver(op, input, output))
        sources.insert(input);
  };
  if (auto argument = dyn_cast<BlockArgument>(output);
      argument && argument.getOwner()->getParentOp() == op) {
    add(op->getOperands(), argument.getOwner()->getArguments());
  } else if (!structured) {
    add(op->getOperands(),
        op->getNumRegions() > 0 ? op->getResults() : ValueRange());
  }
  // A foreign loop passes what it yields to its next iteration too.
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (!block.empty() && (!structured || output.getParentBlock() != &block))
        add(block.back().getOperands(), output.getParentRegion() == &region
                                            ? ValueRange(block.getArguments())
                                            : op->getResults());
}

void RateSources::findAliases() {
  DenseMap<Attribute, Value> globals;
  auto join = [&](Value buffer, ValueRange operands) {
    if (!isBuffer(buffer))
      return;
    aliases.insert(buffer);
    SmallVector<OpOperand *> incoming = flow.findIncoming(buffer);
    for (OpOperand *operand : incoming)
      aliases.unionSets(buffer, operand->get());
    for (Value viewed : incoming.empty() ? operands : ValueRange())
      if (isBuffer(viewed))
        aliases.unionSets(buffer, viewed);
  };
  moduleInfo.module->walk([&](Operation *op) {
    for (Value result : op->getResults())
      join(result, op->getOperands());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value argument : block.getArguments())
          join(argument, op->getOperands());
    Attribute name;
    if (auto global = dyn_cast<memref::GetGlobalOp>(op))
      name = global.getNameAttr();
    else if (auto address = dyn_cast<LLVM::AddressOfOp>(op))
      name = address.getGlobalNameAttr();
    if (name)
      aliases.unionSets(
          globals.try_emplace(name, op->getResult(0)).first->second,
          op->getResult(0));
  });
}

/// In any order, since a global keeps its value for the next call.
void RateSources::addWrittenTo(Value buffer) {
  if (aliases.empty())
    findAliases();
  if (!searchedBuffers.insert(aliases.getLeaderValue(buffer)).second)
    return;
  for (Value alias : aliases.members(buffer)) {
    sources.insert(alias);
    for (Operation *user : alias.getUsers())
      if (hasEffect<MemoryEffects::Write>(user, alias) || !user->isRegistered())
        addInputs(user, alias);
  }
}

void RateSources::addAwaited(OpResult result) {
  llvm::SmallSetVector<Value, 4> futures;
  futures.insert(result.getOwner()->getOperand(0));
  for (size_t next = 0; next < futures.size(); ++next) {
    if (auto start = futures[next].getDefiningOp<StartOp>())
      sources.insert(start->getRegion(0).front().back().getOperand(
          result.getResultNumber()));
    for (OpOperand *operand : flow.findIncoming(futures[next]))
      if (operand->get().getType() == futures.front().getType())
        futures.insert(operand->get());
  }
}

void RateSources::addSent(Operation *receiver) {
  if (!observations)
    observations = observeCommunication(moduleInfo);
  for (Operation *sender : observations->senders.lookup(receiver))
    sources.insert(cast<CommunicationOpInterface>(sender).getTransfer().input);
}

void RateSources::addSourcesOf(Value value) {
  if (isBuffer(value))
    addWrittenTo(value);
  SmallVector<OpOperand *> incoming = flow.findIncoming(value);
  for (OpOperand *operand : incoming)
    sources.insert(operand->get());
  Operation *op = value.getDefiningOp();
  if (isa_and_present<WaitOp>(op))
    return addAwaited(cast<OpResult>(value));
  if (isa_and_present<RecvOp, BroadcastOp>(op))
    addSent(op);
  if (!op && !value.getParentBlock()->isEntryBlock()) {
    for (Operation *jump : value.getParentBlock()->getUsers())
      if (!isa<BranchOpInterface>(jump))
        addInputs(jump, value);
    return;
  }
  op = op ? op : value.getParentBlock()->getParentOp();
  if (incoming.empty() && !isa<FunctionOpInterface>(op))
    addInputs(op, value);
}

Value RateSources::findNarrowSource(Value rate) {
  Value narrow;
  sources.clear();
  searchedBuffers.clear();
  sources.insert(rate);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value value = sources[next];
    unsigned width = widthOf(value);
    if (width > 0 && width < 32)
      narrow = value;
    if (width > 0 || isBuffer(value))
      addSourcesOf(value);
  }
  return narrow;
}

} // namespace dtopt
