#include "GradientExpansion.h"
#include "dtopt/Analysis/Loads.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_FUSEGRADBUFFERSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

struct FuseGradBuffers
    : ModelPass<impl::FuseGradBuffersPassBase<FuseGradBuffers>> {
  using ModelPass::ModelPass;

  LogicalResult run(const Model &model) override {
    if (failed(requireEarlier(model, getArgument(),
                              {attr::kPartition, attr::kTarget})))
      return failure();
    ModuleOp module = model.module;
    const Target *target =
        findTarget(module->getAttrOfType<StringAttr>(attr::kTarget),
                   model.meshOp->getLoc());
    if (!target)
      return failure();
    double megabytes = commBufferMb.amount.value_or(target->defaultBufferMb);
    if (!std::isfinite(megabytes) || megabytes < 0)
      return error(model.meshOp, Rule::BadOption)
             << "comm-buffer-mb is a number of MiB, 0 or more, not '"
             << spell(commBufferMb.getValue()) << "'";
    return decideOnce(
        model, attr::kCommBufferMb, Builder(module).getF64FloatAttr(megabytes),
        [&]() -> LogicalResult {
          if (auto written = module.getOps<BucketOp>(); !written.empty())
            return error(*written.begin(), Rule::BadPlan)
                   << "buckets are made by this pass, not written by hand";
          std::vector<DeclaredBucket> buckets =
              declareBuckets(model, *target, std::ldexp(megabytes, 20));
          if (failed(expandGradientOps(model, *target, buckets, overlapParams)))
            return failure();
          // Only now is the padding known.
          return verifyMemoryCap(model);
        });
  }
};

} // namespace
} // namespace dtopt
