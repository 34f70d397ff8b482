// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-report-plan pass, which writes the plan report to a file.

#include "dtopt/Analysis/Plan.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/OutputFile.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_REPORTPLANPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct ReportPlan : ModuleInfoPass<impl::ReportPlanPassBase<ReportPlan>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAllAnalysesPreserved();
    if (failed(
            requireEarlier(moduleInfo, getArgument(), {attr::kCommBufferMb})))
      return failure();
    const Plan *plan = getPlan();
    if (!plan)
      return failure();
    if (llvm::Error problem = writeFile(path, [&](raw_ostream &out) {
          writePlanReport(moduleInfo, *plan, out);
        }))
      return error(moduleInfo.meshOp, DiagId::BadOption)
             << "cannot write the plan: " << llvm::toString(std::move(problem));
    return success();
  }
};

} // namespace
} // namespace dtopt
