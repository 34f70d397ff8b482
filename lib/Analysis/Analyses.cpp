// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds the cached analyses, and drops the plan along with the module info.

#include "dtopt/Analysis/Analyses.h"

using namespace mlir;

namespace dtopt {

FailureOr<const ModuleInfo *> ModuleInfoAnalysis::get() const {
  if (failed(moduleInfo))
    return failure();
  return moduleInfo->get();
}

PlanAnalysis::PlanAnalysis(ModuleOp, AnalysisManager &analyses)
    : plan(Plan::read(
          **analyses.getAnalysis<ModuleInfoAnalysis, ModuleOp>().get())) {}

bool PlanAnalysis::isInvalidated(
    const AnalysisManager::PreservedAnalyses &preserved) {
  // The plan points into the module info.
  return !preserved.isPreserved<PlanAnalysis>() ||
         !preserved.isPreserved<ModuleInfoAnalysis>();
}

} // namespace dtopt
