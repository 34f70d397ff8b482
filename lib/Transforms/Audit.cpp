// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-audit pass, which runs the checks of Analysis/Audit.

#include "dtopt/Analysis/Audit.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_AUDITPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct Audit : ModuleInfoPass<impl::AuditPassBase<Audit>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAllAnalysesPreserved();
    if (failed(requireEarlier(
            moduleInfo, getArgument(),
            {attr::kPartition, attr::kTarget, attr::kCommBufferMb})))
      return failure();
    return auditPlan(moduleInfo);
  }
};

} // namespace
} // namespace dtopt
