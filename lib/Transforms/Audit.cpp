#include "dtopt/Analysis/Audit.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_AUDITPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct Audit : ModelPass<impl::AuditPassBase<Audit>> {
  LogicalResult run(const Model &model) override {
    markAllAnalysesPreserved();
    if (failed(requireEarlier(
            model, getArgument(),
            {attr::kPartition, attr::kTarget, attr::kCommBufferMb})))
      return failure();
    return auditPlan(model);
  }
};

} // namespace
} // namespace dtopt
