// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Orders each bucket's reduce-scatter, update and all-gather, and places the
// waits between them.

#include "GradientExpansion.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"

using namespace mlir;

namespace dtopt {
namespace {

class Expander {
public:
  Expander(const ModuleInfo &moduleInfo, const Target &target,
           ArrayRef<DeclaredBucket> buckets, bool overlapsParams)
      : moduleInfo(moduleInfo), target(target), overlapsParams(overlapsParams),
        builder(moduleInfo.module->getContext()),
        bucketsByParam(moduleInfo.params.size()) {
    for (const DeclaredBucket &bucket : buckets) {
      bucketsByCohort[bucket.cohort].push_back(&bucket);
      for (const ParamInfo *param : bucket.params)
        bucketsByParam[param->index] = bucket.name;
    }
  }

  LogicalResult run() {
    if (failed(checkGrowth()))
      return failure();
    WalkResult result = moduleInfo.module->walk([&](GradientOpInterface op) {
      return WalkResult(isa<AccumulateOp>(op) ? success() : rewrite(op));
    });
    moduleInfo.module->walk([&](ReadOp op) { waitBefore(op); });
    return failure(result.wasInterrupted());
  }

private:
  /// These point into one array, so a lower address is ready sooner.
  using Bucket = const DeclaredBucket *;

  LogicalResult checkGrowth() {
    int64_t uses = 0;
    auto count = [&](GradientOpInterface op) -> WalkResult {
      if (!isa<AccumulateOp>(op))
        for (const Cohort *cohort : moduleInfo.select(op.getAction()))
          uses += std::ssize(bucketsByCohort[cohort]);
      if (uses <= kMaxBucketUses)
        return success();
      return error(op, DiagId::TooLarge)
             << "the gradient ops act on more than " << kMaxBucketUses
             << " buckets between them; raise comm-buffer-mb, or put repeated "
                "ops in a loop";
    };
    return failure(moduleInfo.module->walk(count).wasInterrupted());
  }

  /// In the order that the verifier has proved safe, and by readiness within
  /// it.
  SmallVector<Bucket> selectBuckets(const GradientAction &action) {
    SmallVector<Bucket> selected;
    for (const Cohort *cohort : moduleInfo.select(action))
      llvm::append_range(selected, bucketsByCohort[cohort]);
    llvm::sort(selected, [](Bucket a, Bucket b) {
      return std::pair(a->cohort->commOrder(), a) <
             std::pair(b->cohort->commOrder(), b);
    });
    return selected;
  }

  template <typename BucketOpType, typename... Args>
  Operation *emit(Operation *original, Args... args) {
    Operation *op = BucketOpType::create(builder, original->getLoc(), args...);
    copyDevice(original, op);
    return op;
  }

  enum class Buffers : uint8_t { Gradients, Parameters, Both };

  void waitFor(Operation *user, FlatSymbolRefAttr bucket, Buffers buffers) {
    WaitBucketOp::create(builder, user->getLoc(), bucket.getValue(),
                         buffers != Buffers::Parameters,
                         buffers != Buffers::Gradients);
  }

  void waitBefore(ReadOp read) {
    const ParamInfo &param = *moduleInfo.findParam(read.getParamAttr());
    builder.setInsertionPoint(read);
    if (param.cohort->rule)
      waitFor(read, bucketsByParam[param.index], Buffers::Parameters);
  }

  /// Whether its matrices are updated without any other rank.
  static bool iteratesAlone(Bucket bucket) {
    return bucket->cohort->hasLayers() && !bucket->cohort->sliceGroup &&
           !bucket->cohort->maySpread() &&
           llvm::none_of(bucket->params, [](const ParamInfo *param) {
             return param->op->hasAttr(attr::kCut);
           });
  }

  /// Where an all-gather blocks, owners finish all of a color's updates before
  /// anyone waits for a result, and the next colors' too if those need no other
  /// rank.
  LogicalResult expandStep(StepOp step, ArrayRef<Bucket> buckets) {
    SmallVector<Bucket> ungathered;
    // Those whose all-to-all still lacks the update of a bucket.
    DenseSet<const Cohort *> incomplete;
    auto gatherParams = [&] {
      // A forward pass first reads those whose gradients come last.
      if (overlapsParams)
        llvm::sort(ungathered, [](Bucket a, Bucket b) {
          return std::pair(a->cohort->commOrder(), b) <
                 std::pair(b->cohort->commOrder(), a);
        });
      for (Bucket bucket : std::exchange(ungathered, {}))
        emit<PublishBucketOp>(step, bucket->name);
    };
    while (!buckets.empty()) {
      ArrayRef<Bucket> ofColor = buckets.take_while([&](Bucket bucket) {
        return bucket->cohort->color == buckets.front()->cohort->color;
      });
      if (target.overlapsCommunication || !llvm::all_of(ofColor, iteratesAlone))
        gatherParams();
      // All slices are gathered before any updated parameters are. A staged
      // all-gather blocks.
      bool gathersEarly = target.overlapsCommunication && !overlapsParams &&
                          !ofColor.back()->cohort->sliceGroup &&
                          !ofColor.back()->cohort->isStaged();
      for (Bucket bucket : ofColor) {
        Type type = ParamOp(bucket->params.front()->op).getComputeType();
        auto rate = llvm::find_if(
            step.getRates(), [&](Value lr) { return lr.getType() == type; });
        if (rate == step.getRates().end())
          return error(step, DiagId::PassOrder)
                 << "this step has no " << printToString(type)
                 << " learning rate; run --dtopt-insert-lr-casts before "
                    "--dtopt-fuse-grad-buffers";
        waitFor(step, bucket->name, Buffers::Both);
        emit<UpdateBucketOp>(step, bucket->name, *rate, Value());
        ungathered.push_back(bucket);
        if (bucket->sharesAllToAllWithNext)
          incomplete.insert(bucket->cohort);
        else
          incomplete.erase(bucket->cohort);
        if (gathersEarly && incomplete.empty())
          gatherParams();
      }
      buckets = buckets.drop_front(ofColor.size());
    }
    gatherParams();
    return success();
  }

  void expandNorm(Operation *norm, ArrayRef<Bucket> buckets) {
    SmallVector<Attribute> names;
    for (Bucket bucket : buckets) {
      waitFor(norm, bucket->name, Buffers::Gradients);
      emit<AddSquaresOp>(norm, bucket->name, builder.getI64IntegerAttr(1));
      names.push_back(bucket->name);
    }
    norm->replaceAllUsesWith(emit<BucketNormOp>(
        norm, norm->getResult(0).getType(), builder.getArrayAttr(names)));
  }

  /// A sync or a scale needs no wait: local gradients are never in flight, and
  /// scaling synced ones only changes their factor.
  LogicalResult rewrite(GradientOpInterface op) {
    builder.setInsertionPoint(op);
    GradientAction action = op.getAction();
    SmallVector<Bucket> buckets = selectBuckets(action);
    ExpansionOp::create(
        builder, op->getLoc(),
        builder.getStringAttr(op->getName().stripDialect()),
        action.targets ? builder.getArrayAttr(action.getTargetList()) : nullptr,
        action.scalars, Value());
    if (auto step = dyn_cast<StepOp>(*op)) {
      if (failed(expandStep(step, buckets)))
        return failure();
    } else if (action.verb == GradientVerb::Norm) {
      expandNorm(op, buckets);
    } else {
      for (Bucket bucket : buckets)
        if (action.verb == GradientVerb::Sync) {
          emit<ReduceBucketOp>(op, bucket->name);
        } else if (action.verb == GradientVerb::Scale) {
          emit<ScaleBucketOp>(op, bucket->name, action.scalars.front());
        } else {
          waitFor(op, bucket->name, Buffers::Gradients);
          emit<ZeroBucketOp>(op, bucket->name);
        }
    }
    op->erase();
    return success();
  }

  const ModuleInfo &moduleInfo;
  const Target &target;
  bool overlapsParams;
  OpBuilder builder;
  DenseMap<const Cohort *, SmallVector<Bucket>> bucketsByCohort;
  std::vector<FlatSymbolRefAttr> bucketsByParam;
};

} // namespace

LogicalResult expandGradientOps(const ModuleInfo &moduleInfo,
                                const Target &target,
                                ArrayRef<DeclaredBucket> buckets,
                                bool overlapsParams) {
  return Expander(moduleInfo, target, buckets, overlapsParams).run();
}

} // namespace dtopt
