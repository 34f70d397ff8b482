// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-verify-comm pass, which runs the verifier with the target's limits.

#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_VERIFYCOMMPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct VerifyComm : ModuleInfoPass<impl::VerifyCommPassBase<VerifyComm>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    return verify(moduleInfo, moduleInfo.meshOp->getLoc());
  }

  LogicalResult runWithoutModuleInfo() override {
    ModuleOp module = getOperation();
    return hasForeignCommunication(module)
               ? verify({module, nullptr, ranks}, module.getLoc())
               : success();
  }

  LogicalResult verify(VerifierInput input, Location loc) {
    markAllAnalysesPreserved();
    const Target *chosen = chooseTarget(input.module, target, loc);
    if (!chosen)
      return failure();
    Target::LaunchOrder order = chosen->launchOrder;
    return verifyCommunication(
        input, {.unprovenIsError = !allowUnproven,
                .launchOrderIsError =
                    order == Target::LaunchOrder::Hangs ||
                    (order == Target::LaunchOrder::Risky && !allowLaunchOrder),
                .splitsBatches = chosen->splitsBatches()});
  }
};

} // namespace
} // namespace dtopt
