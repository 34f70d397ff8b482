// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The module info and the plan, which MLIR's analysis manager caches between
// passes.

#ifndef DTOPT_ANALYSIS_ANALYSES_H
#define DTOPT_ANALYSIS_ANALYSES_H

#include "dtopt/Analysis/Plan.h"
#include "mlir/Pass/AnalysisManager.h"

namespace dtopt {

/// A pass preserves it if it leaves the declarations, the entries, the buckets
/// and the `of` lists as they are. It may change the entries' bodies, and the
/// attributes that passes write.
class ModuleInfoAnalysis {
public:
  explicit ModuleInfoAnalysis(mlir::ModuleOp module)
      : moduleInfo(buildModuleInfo(module)) {}

  /// As buildModuleInfo, which has reported any failure.
  mlir::FailureOr<const ModuleInfo *> get() const;

private:
  mlir::FailureOr<std::unique_ptr<ModuleInfo>> moduleInfo;
};

/// A pass preserves it if it preserves the module info, the target, and the
/// owners and forms on the parameters. ModuleInfoAnalysis must have succeeded.
class PlanAnalysis {
public:
  PlanAnalysis(mlir::ModuleOp module, mlir::AnalysisManager &analyses);

  /// Null if Plan::read has reported a failure.
  const Plan *get() const { return plan ? &*plan : nullptr; }

  static bool
  isInvalidated(const mlir::AnalysisManager::PreservedAnalyses &preserved);

private:
  std::optional<Plan> plan;
};

} // namespace dtopt

#endif // DTOPT_ANALYSIS_ANALYSES_H
