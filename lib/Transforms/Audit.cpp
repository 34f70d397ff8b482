#include "dtopt/Analysis/Audit.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_AUDITPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct Audit : impl::AuditPassBase<Audit> {
  LogicalResult audit(const Model &model) {
    if (failed(requireEarlier(
            model, getArgument(),
            {attr::kPartition, attr::kTarget, attr::kCommBufferMb})))
      return failure();
    return auditPlan(model);
  }

  void runOnOperation() override {
    if (failed(runOnModel(getOperation(), getArgument(),
                          [&](const Model &model) { return audit(model); })))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace dtopt
