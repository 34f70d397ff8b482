// A pass that decides something records its option on the module. That is how
// later passes know that it has run, and how it knows not to run again.

#ifndef DTOPT_TRANSFORMS_PASSORDER_H
#define DTOPT_TRANSFORMS_PASSORDER_H

#include "dtopt/Dialect/Model.h"

namespace dtopt {

/// Runs `body` on the module's model, unless the module has no dtopt ops. Fails
/// if the module is lowered already.
mlir::LogicalResult
runOnModel(mlir::ModuleOp module, llvm::StringRef pass,
           llvm::function_ref<mlir::LogicalResult(const Model &)> body);

/// A pass that does that with `run`. `Generated` is its base from Passes.td.
template <typename Generated>
class ModelPass : public Generated {
public:
  using Generated::Generated;

private:
  virtual mlir::LogicalResult run(const Model &model) = 0;

  void runOnOperation() final {
    if (mlir::failed(
            runOnModel(this->getOperation(), this->getArgument(),
                       [&](const Model &model) { return run(model); })))
      this->signalPassFailure();
  }
};

/// Fails unless the passes that write the module attributes `records` have run.
mlir::LogicalResult requireEarlier(const Model &model, llvm::StringRef pass,
                                   llvm::ArrayRef<llvm::StringRef> records);

/// Runs `body` and records `option`, unless it is recorded already. Fails if
/// another is.
mlir::LogicalResult decideOnce(const Model &model, llvm::StringRef record,
                               mlir::Attribute option,
                               llvm::function_ref<mlir::LogicalResult()> body);

} // namespace dtopt

#endif // DTOPT_TRANSFORMS_PASSORDER_H
