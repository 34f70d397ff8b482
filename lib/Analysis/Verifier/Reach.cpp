// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Marks the callers and enclosing ops of all that communicates or uses
// parameters.

#include "Reach.h"

#include "Import/ForeignOps.h"
#include "dtopt/Schedule/Ops.h"
#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;

namespace dtopt {

Reach::Reach(const ModuleInfo &moduleInfo) : moduleInfo(moduleInfo) {
  SymbolTableCollection symbols;
  SmallVector<Operation *> actors, observers;
  moduleInfo.module->walk([&](Operation *op) {
    if (isa<CommunicationOpInterface, GradientOpInterface, StartOp, WaitOp,
            sched::CollectiveOpInterface, foreign::UnprovenOp>(op))
      actors.push_back(op);
    else if (isa<RankOp, ReadOp, StepCountOp, RescaleOp>(op))
      observers.push_back(op);
    if (auto name = op->getAttrOfType<FlatSymbolRefAttr>(sched::kBy);
        name && isa<GradientOpInterface>(op))
      callees[op] = lookUp<FunctionOpInterface>(symbols, op, name);
    if (isDtoptOp(op) || op == moduleInfo.module)
      return;
    op->getAttrDictionary().walk([&](SymbolRefAttr name) {
      auto function = lookUp<FunctionOpInterface>(symbols, op, name);
      if (!function || function.isExternal())
        return;
      users[function].push_back(op);
      named[op->getParentOfType<FunctionOpInterface>()].push_back(function);
      if (auto call = dyn_cast<CallOpInterface>(op);
          call && call.getCallableForCallee() == CallInterfaceCallable(name))
        callees[op] = function;
    });
  });
  for (Operation *op : actors)
    propagateUp(op, /*acts=*/true);
  for (Operation *op : observers)
    propagateUp(op, /*acts=*/false);
}

void Reach::propagateUp(Operation *op, bool acts) {
  for (SmallVector<Operation *> open = {op}; !open.empty();) {
    Operation *next = open.pop_back_val();
    if (next == moduleInfo.module || !relevant.insert(next).second)
      continue;
    if (acts)
      acting[next] = op;
    open.push_back(next->getParentOp());
    llvm::append_range(open, users.lookup(next));
  }
}

SmallVector<Operation *> Reach::findUnreached() const {
  SmallVector<Operation *> open;
  for (const auto &[name, entries] : moduleInfo.programs)
    for (const Entry &entry : entries)
      open.push_back(entry.function);
  DenseSet<Operation *> reached;
  while (!open.empty())
    if (Operation *function = open.pop_back_val();
        reached.insert(function).second)
      llvm::append_range(open, named.lookup(function));

  llvm::SetVector<Operation *> unreached;
  for (Operation &op : ModuleOp(moduleInfo.module).getOps())
    if (Operation *actor = findActing(&op);
        actor && !reached.contains(&op) && !op.hasAttr(sched::kRoutine))
      unreached.insert(actor);
  return llvm::to_vector(unreached);
}

} // namespace dtopt
