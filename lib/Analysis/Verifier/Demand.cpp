// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Walks backwards from conditions, bounds and peers to all that they depend on.

#include "Demand.h"

#include "Extents.h"
#include "Import/ForeignOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace dtopt {

Demand::Demand(const ModuleInfo &moduleInfo, const Reach &reach)
    : reach(reach) {
  moduleInfo.module->walk([&](Operation *op) {
    if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
      Transfer transfer = communication.getTransfer();
      if (auto peer = dyn_cast_if_present<Value>(transfer.peer))
        needed.insert(peer);
      if (auto imported = dyn_cast<foreign::TransferOp>(op);
          imported && imported.getTag())
        needed.insert(imported.getTag());
      for (OpFoldResult extent : findDynamicExtents(transfer))
        if (auto size = dyn_cast_if_present<Value>(extent))
          needed.insert(size);
      const GroupInfo *group = moduleInfo.findGroup(transfer.group);
      if (transfer.isPointToPoint())
        positions.push_back({group, std::nullopt});
      else if (auto root = transfer.peer ? getConstantIntValue(transfer.peer)
                                         : std::nullopt)
        positions.push_back({group, root});
    } else if (auto acting = dyn_cast<GradientOpInterface>(op)) {
      GradientAction action = acting.getAction();
      needed.insert_range(action.scalars);
      if (action.verb == GradientVerb::Accumulate &&
          llvm::any_of(moduleInfo.select(action), [](const Cohort *cohort) {
            return cohort->color->isReduced;
          }))
        needed.insert_range(op->getOperands());
    } else if (auto wait = dyn_cast<WaitOp>(op)) {
      needed.insert(wait.getFuture());
    } else if (auto start = dyn_cast<StartOp>(op)) {
      startsByType[start.getType()].push_back(op);
    } else if (reach.matters(op)) {
      needControlOf(op);
    }
  });
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    if (auto rank = value.getDefiningOp<RankOp>())
      singleOut(moduleInfo, rank);
    needSourcesOf(value);
  }
  llvm::erase_if(positions, [](const Position &one) { return !one.group; });
}

/// A position that is only compared with constants tells just those apart.
void Demand::singleOut(const ModuleInfo &moduleInfo, RankOp rank) {
  const GroupInfo *group = moduleInfo.findGroup(rank.getGroupAttr());
  for (OpOperand &use : rank->getUses()) {
    auto compare = dyn_cast<arith::CmpIOp>(use.getOwner());
    bool isEquality =
        compare && (compare.getPredicate() == arith::CmpIPredicate::eq ||
                    compare.getPredicate() == arith::CmpIPredicate::ne);
    positions.push_back({group, isEquality
                                    ? getConstantIntValue(compare->getOperand(
                                          1 - use.getOperandNumber()))
                                    : std::nullopt});
  }
}

/// What decides which of the op's blocks run, and how often.
void Demand::needControlOf(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    needed.insert_range(
        loop.getOperands().take_front(loop.getNumControlOperands()));
  else if (auto repeat = dyn_cast<scf::WhileOp>(op))
    needed.insert(repeat.getConditionOp().getCondition());
  else if (isa<scf::IfOp, scf::IndexSwitchOp>(op))
    needed.insert(op->getOperand(0));
}

/// Whatever the op's blocks pass on.
void Demand::needExitsOf(Operation *op) {
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (!block.empty())
        needed.insert_range(block.back().getOperands());
}

void Demand::needSourcesOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  if (auto loop = dyn_cast<scf::ForOp>(op);
      loop && value == loop.getInductionVar()) {
    needControlOf(op);
  } else if (argument && isa<FunctionOpInterface>(op)) {
    for (Operation *user : reach.findUsers(op))
      if (reach.findCallee(user) && argument.getOwner()->isEntryBlock())
        if (auto given = cast<CallOpInterface>(user).getArgOperands();
            argument.getArgNumber() < given.size())
          needed.insert(given[argument.getArgNumber()]);
  } else if (FunctionOpInterface callee = reach.findCallee(op);
             callee && !isDtoptOp(op)) {
    needExitsOf(callee);
  } else if (isa<WaitOp>(op)) {
    // Knowing a future does not take knowing its tensors; knowing these does.
    for (Operation *start :
         std::exchange(startsByType[op->getOperand(0).getType()], {}))
      needExitsOf(start);
  } else if (!isa<StartOp>(op)) {
    needed.insert_range(op->getOperands());
    needExitsOf(op);
  }
}

} // namespace dtopt
