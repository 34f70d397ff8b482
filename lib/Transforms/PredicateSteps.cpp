// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-predicate-steps pass: removes the branch around a step, so that
// skipping one needs no synchronization with the GPU.

#include "BranchFlattener.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PREDICATESTEPSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

/// Integers that the host passes or counts are known to it. Anything that comes
/// from a float, a tensor or other code may be only on the device.
bool mayBeOnDevice(Value condition) {
  llvm::SetVector<Value> sources;
  sources.insert(condition);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (isa<FloatType, TensorType>(sources[next].getType()))
      return true;
    Operation *op = sources[next].getDefiningOp();
    Operation *around = Value(sources[next]).getParentBlock()->getParentOp();
    if (op ? isa<func::CallOp, scf::IfOp>(op)
           : isa<func::FuncOp>(around) && !around->hasAttr(attr::kRanks))
      return true;
    if (op)
      sources.insert_range(op->getOperands());
  }
  return false;
}

/// Removes and returns the functions that nothing calls any more. Left in, they
/// would be communication that no entry reaches.
SmallVector<OwningOpRef<Operation *>>
removeUnused(ModuleOp module, SmallVector<Operation *> functions) {
  SmallVector<OwningOpRef<Operation *>> removed;
  auto removeIfUnused = [&](Operation *function) {
    if (function->hasAttr(attr::kRanks) ||
        !SymbolTable::symbolKnownUseEmpty(function, module))
      return false;
    function->remove();
    removed.emplace_back(function);
    return true;
  };
  for (int depth = 0; depth < kMaxFlattenedCallDepth; ++depth)
    llvm::erase_if(functions, removeIfUnused);
  return removed;
}

void predicateSteps(const ModuleInfo &moduleInfo) {
  ModuleOp module = moduleInfo.module;
  SymbolTable symbols(module);
  SmallVector<scf::IfOp> branches;
  module.walk<WalkOrder::PreOrder>([&](scf::IfOp branch) {
    bool mayStep = branch
                       ->walk([](Operation *op) {
                         return isa<GradientOpInterface, func::CallOp>(op)
                                    ? WalkResult::interrupt()
                                    : WalkResult::advance();
                       })
                       .wasInterrupted();
    // Only what stands around a branch can be put back as it was.
    if (!mayStep || branch->getParentOp() == module ||
        !mayBeOnDevice(branch.getCondition()) || !canFlatten(branch, symbols))
      return WalkResult::advance();
    branches.push_back(branch);
    return WalkResult::skip();
  });
  if (branches.empty())
    return;

  llvm::MapVector<Operation *, OwningOpRef<Operation *>> originals;
  for (scf::IfOp branch : branches) {
    Operation *function = module.getBody()->findAncestorOpInBlock(*branch);
    if (!originals.contains(function))
      originals[function] = function->clone();
  }
  llvm::SetVector<Operation *> inlined;
  for (scf::IfOp branch : branches)
    flatten(branch, symbols, inlined);
  auto removed = removeUnused(module, llvm::to_vector(inlined));
  // Now parameters are all-gathered on every path. That hangs if one replica's
  // branch stayed, or if the branches excluded each other.
  if (observeCommunication(moduleInfo).isProved())
    return;
  for (OwningOpRef<Operation *> &function : removed)
    module.push_back(function.release());
  for (auto &[function, original] : originals)
    for (auto [changed, kept] :
         llvm::zip(function->getRegions(), original.get()->getRegions()))
      changed.takeBody(kept);
}

void remarkOnWaits(ModuleOp module) {
  module.walk([](scf::IfOp branch) {
    auto updates = [](Region &arm) {
      return !arm.getOps<UpdateBucketOp>().empty();
    };
    if (llvm::any_of(branch->getRegions(), updates) &&
        mayBeOnDevice(branch.getCondition()))
      emitRemark(branch.getLoc())
          << "the host may have to wait for the GPU to decide this branch; it "
             "need not if, on every rank, it holds only scalar arithmetic, "
             "scale_grads, step and a final zero_grads";
  });
}

struct PredicateSteps
    : ModuleInfoPass<impl::PredicateStepsPassBase<PredicateSteps>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (failed(requireEarlier(moduleInfo, getArgument(),
                              {attr::kTarget, attr::kCommBufferMb})))
      return failure();
    const Target *target = targetOf(moduleInfo.module);
    if (target && target->hasScalarsOnDevice()) {
      predicateSteps(moduleInfo);
      remarkOnWaits(moduleInfo.module);
    }
    return success();
  }
};

} // namespace
} // namespace dtopt
