// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-fuse-grad-buffers pass: declares buckets, and rewrites the gradient
// ops to act on them.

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
    : ModuleInfoPass<impl::FuseGradBuffersPassBase<FuseGradBuffers>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    if (failed(requireEarlier(moduleInfo, getArgument(),
                              {attr::kPartition, attr::kTarget})))
      return failure();
    ModuleOp module = moduleInfo.module;
    const Target *target =
        findTarget(module->getAttrOfType<StringAttr>(attr::kTarget),
                   moduleInfo.meshOp->getLoc());
    if (!target)
      return failure();
    double megabytes = commBufferMb.amount.value_or(target->defaultBufferMb);
    if (!std::isfinite(megabytes) || megabytes < 0)
      return error(moduleInfo.meshOp, DiagId::BadOption)
             << "comm-buffer-mb is a number of MiB, 0 or more, not '"
             << printToString(commBufferMb.getValue()) << "'";
    return decideOnce(
        moduleInfo, attr::kCommBufferMb,
        Builder(module).getF64FloatAttr(megabytes), [&]() -> LogicalResult {
          if (auto written = module.getOps<BucketOp>(); !written.empty())
            return error(*written.begin(), DiagId::BadPlan)
                   << "buckets are made by this pass, not written by hand";
          std::vector<DeclaredBucket> buckets =
              declareBuckets(moduleInfo, *target, std::ldexp(megabytes, 20));
          if (failed(expandGradientOps(moduleInfo, *target, buckets,
                                       overlapParams)))
            return failure();
          // Only now is the padding known.
          return verifyMemoryCap(moduleInfo);
        });
  }
};

} // namespace
} // namespace dtopt
