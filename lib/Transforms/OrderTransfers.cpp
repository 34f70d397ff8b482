// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-order-transfers pass: records the launch order and the send/receive
// pairs that the verifier has found.

#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "dtopt/Transforms/TransferOrder.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_ORDERTRANSFERSPASS
#include "dtopt/Transforms/Passes.h.inc"

static bool hasBatchesOrMessages(ModuleOp module) {
  return module
      .walk([](CommunicationOpInterface op) {
        return WalkResult(failure(isa<StartOp>(op->getParentOp()) ||
                                  op.getTransfer().isPointToPoint()));
      })
      .wasInterrupted();
}

void orderTransfers(const ModuleInfo &moduleInfo, const Target &target) {
  ModuleOp module = moduleInfo.module;
  if (!target.splitsBatches() || module->hasAttr(attr::kOneQueue) ||
      !hasBatchesOrMessages(module))
    return;
  Observations seen = observeCommunication(moduleInfo, /*splitsBatches=*/true);
  Builder builder(module);
  module->setAttr(attr::kOneQueue, builder.getBoolAttr(seen.hasSeenAll &&
                                                       seen.launchOrders == 0));
  for (auto [op, launch] : seen.launches)
    op->setDiscardableAttr(attr::kLaunch, builder.getI64IntegerAttr(launch));
  if (!seen.hasSeenAll || !target.connectsLazily())
    return;
  for (const GroupInfo &group : moduleInfo.groups) {
    SmallVector<int64_t> ends;
    for (auto [sender, receiver] : seen.pairs.lookup(&group))
      ends.append({sender, receiver});
    if (!ends.empty())
      group.op->setDiscardableAttr(attr::kPairs,
                                   builder.getDenseI64ArrayAttr(ends));
  }
}

namespace {

struct OrderTransfers
    : ModuleInfoPass<impl::OrderTransfersPassBase<OrderTransfers>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (failed(requireEarlier(moduleInfo, getArgument(), {attr::kTarget})))
      return failure();
    if (const Target *target = targetOf(moduleInfo.module))
      orderTransfers(moduleInfo, *target);
    return success();
  }
};

} // namespace
} // namespace dtopt
