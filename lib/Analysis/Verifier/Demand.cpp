#include "Demand.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt {

Demand::Demand(const Model &model, const Reach &reach) : reach(reach) {
  model.module->walk([&](Operation *op) {
    if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
      Transfer transfer = communication.getTransfer();
      if (auto peer = dyn_cast_if_present<Value>(transfer.peer))
        needed.insert(peer);
      if (transfer.isPointToPoint())
        positional.push_back(model.findGroup(transfer.group));
    } else if (auto acting = dyn_cast<GradientOpInterface>(op)) {
      needed.insert_range(acting.getAction().scalars);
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
      positional.push_back(model.findGroup(rank.getGroupAttr()));
    needSourcesOf(value);
  }
  llvm::erase(positional, nullptr);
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
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (!block.empty() && block.back().getNumSuccessors() > 0)
        needed.insert_range(block.back().getOperands());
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
    // The arguments of other blocks come from jumps, which count as control.
    needControlOf(op);
    for (Operation *user : reach.findUsers(op))
      if (reach.findCallee(user) && argument.getOwner()->isEntryBlock())
        if (auto given = cast<CallOpInterface>(user).getArgOperands();
            argument.getArgNumber() < given.size())
          needed.insert(given[argument.getArgNumber()]);
  } else if (FunctionOpInterface callee = reach.findCallee(op)) {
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
