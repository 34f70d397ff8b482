// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds a value's incoming operands across selects, jumps, regions and calls.

#include "ValueFlow.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"

using namespace mlir;

namespace dtopt {

unsigned widthOf(Value value) {
  Type element = getElementTypeOrSelf(value);
  if (auto complex = dyn_cast<ComplexType>(element))
    element = complex.getElementType();
  auto type = dyn_cast<FloatType>(element);
  return type ? type.getWidth() : 0;
}

ValueFlow::ValueFlow(ModuleOp module) {
  DenseSet<Operation *> taken;
  module.walk([&](func::ConstantOp op) {
    if (Operation *function =
            symbols.lookupNearestSymbolFrom(op, op.getValueAttr());
        function && taken.insert(function).second)
      takenByType[op.getType()].push_back(function);
  });
  module.walk([&](CallOpInterface call) {
    for (Operation *callee : findCallees(call))
      calls[callee].push_back(call);
  });
}

SmallVector<Operation *> ValueFlow::findCallees(Operation *op) {
  if (auto indirect = dyn_cast<func::CallIndirectOp>(op))
    return takenByType.lookup(indirect.getCallee().getType());
  auto call = dyn_cast<CallOpInterface>(op);
  Operation *callee = call ? call.resolveCallableInTable(&symbols) : nullptr;
  return SmallVector<Operation *>(callee ? 1 : 0, callee);
}

SmallVector<OpOperand *> ValueFlow::findIncoming(Value value) {
  SmallVector<OpOperand *> incoming;
  auto argument = dyn_cast<BlockArgument>(value);
  if (argument && !argument.getOwner()->isEntryBlock()) {
    unsigned index = argument.getArgNumber();
    for (BlockOperand &use : argument.getOwner()->getUses())
      if (auto jump = dyn_cast<BranchOpInterface>(use.getOwner()))
        if (SuccessorOperands passed =
                jump.getSuccessorOperands(use.getOperandNumber());
            !passed.isOperandProduced(index))
          incoming.push_back(
              &jump->getOpOperand(passed.getOperandIndex(index)));
    return incoming;
  }
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (isa<arith::SelectOp>(op))
    return {&op->getOpOperand(1), &op->getOpOperand(2)};
  if (auto branch = dyn_cast<RegionBranchOpInterface>(op)) {
    RegionBranchInverseSuccessorMapping sources;
    branch.getSuccessorInputOperandMapping(sources);
    return llvm::to_vector(sources.lookup(value));
  }
  if (argument) {
    for (Operation *call : calls.lookup(op))
      if (OperandRange given = cast<CallOpInterface>(call).getArgOperands();
          argument.getArgNumber() < given.size())
        incoming.push_back(&call->getOpOperand(given.getBeginOperandIndex() +
                                               argument.getArgNumber()));
    return incoming;
  }
  unsigned index = cast<OpResult>(value).getResultNumber();
  for (Operation *callee : findCallees(op))
    for (Region &body : callee->getRegions())
      for (Block &block : body)
        if (!block.empty() && block.back().hasTrait<OpTrait::ReturnLike>() &&
            index < block.back().getNumOperands())
          incoming.push_back(&block.back().getOpOperand(index));
  return incoming;
}

} // namespace dtopt
