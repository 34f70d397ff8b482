// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A pass that decides something records its option on the module. That is how
// later passes know that it has run, and how it knows not to run again.

#ifndef DTOPT_TRANSFORMS_PASSORDER_H
#define DTOPT_TRANSFORMS_PASSORDER_H

#include "dtopt/Analysis/Analyses.h"
#include "dtopt/Analysis/Import.h"
#include "dtopt/Transforms/Options.h"

namespace dtopt {

/// Runs `body` on the module's ModuleInfo, unless the module has no dtopt ops.
/// Fails if the module is lowered already. Without `analyses`, it builds a new
/// ModuleInfo.
mlir::LogicalResult runOnModuleInfo(
    mlir::ModuleOp module, llvm::StringRef pass,
    llvm::function_ref<mlir::LogicalResult(const ModuleInfo &)> body,
    std::optional<mlir::AnalysisManager> analyses = std::nullopt);

/// A pass that does that with `run`. `Generated` is its base from Passes.td.
/// The next pass gets the same ModuleInfo if this one marks ModuleInfoAnalysis
/// preserved.
template <typename Generated>
class ModuleInfoPass : public Generated {
public:
  using Generated::Generated;

  mlir::LogicalResult initializeOptions(llvm::StringRef text,
                                        OptionErrorHandler onError) final {
    return parseOptions(*this, text, onError);
  }

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    Generated::getDependentDialects(registry);
    registerImportDialects(registry);
  }

protected:
  /// Null, with an error, unless every parameter has a proper slot.
  const Plan *getPlan() {
    return this->template getAnalysis<PlanAnalysis>().get();
  }

private:
  virtual mlir::LogicalResult run(const ModuleInfo &moduleInfo) = 0;
  /// For a module that has no dtopt ops.
  virtual mlir::LogicalResult runWithoutModuleInfo() { return mlir::success(); }

  void runOnOperation() final {
    bool hasModuleInfo = false;
    auto body = [&](const ModuleInfo &moduleInfo) {
      hasModuleInfo = true;
      return run(moduleInfo);
    };
    if (mlir::failed(runOnModuleInfo(this->getOperation(), this->getArgument(),
                                     body, this->getAnalysisManager())) ||
        (!hasModuleInfo && mlir::failed(runWithoutModuleInfo())))
      this->signalPassFailure();
  }
};

/// Fails unless the passes that write the module attributes `records` have run.
mlir::LogicalResult requireEarlier(const ModuleInfo &moduleInfo,
                                   llvm::StringRef pass,
                                   llvm::ArrayRef<llvm::StringRef> records);

/// Runs `body` and records `option`, unless it is recorded already. Fails if
/// another is.
mlir::LogicalResult decideOnce(const ModuleInfo &moduleInfo,
                               llvm::StringRef record, mlir::Attribute option,
                               llvm::function_ref<mlir::LogicalResult()> body);

/// The target that `option` names; without one, that of earlier passes, or else
/// cpu. Null, with an error at `loc`, if earlier passes had another.
const Target *chooseTarget(mlir::ModuleOp module, TargetKind option,
                           mlir::Location loc);

/// Records which target's costs the planner used, until devices are placed. A
/// null `target` removes the record.
void recordPlannedTarget(mlir::ModuleOp module, const Target *target);

} // namespace dtopt

#endif // DTOPT_TRANSFORMS_PASSORDER_H
