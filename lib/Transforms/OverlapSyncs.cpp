// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-overlap-syncs pass: hoists reduce-scatters into the backward pass.

#include "dtopt/Analysis/Target.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_OVERLAPSYNCSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

using Buckets = DenseSet<Attribute>;

class SyncMover {
public:
  explicit SyncMover(ModuleOp module) {
    for (BucketOp bucket : module.getOps<BucketOp>())
      for (Attribute param : bucket.getParams())
        bucketsByParam[param] = FlatSymbolRefAttr::get(bucket);
  }

  void move(ExpansionOp record) {
    SmallVector<ReduceBucketOp> sums;
    for (Operation *op = record->getNextNode();
         isa_and_present<ReduceBucketOp>(op); op = op->getNextNode())
      sums.push_back(cast<ReduceBucketOp>(op));

    // The ops that the sums may pass, last first, and each bucket's last write.
    SmallVector<Operation *> passed;
    DenseMap<Attribute, size_t> lastWrites;
    for (Operation *op = record->getPrevNode(); op; op = op->getPrevNode()) {
      Buckets written;
      if (!canPass(op, written))
        break;
      for (Attribute bucket : written)
        lastWrites.try_emplace(bucket, passed.size());
      passed.push_back(op);
    }
    if (lastWrites.empty())
      return;

    // The sums keep their order, which is the one that has been verified.
    size_t ahead = passed.size();
    for (ReduceBucketOp sum : sums) {
      ahead = std::min(ahead, lastWrites.lookup_or(sum.getBucketAttr(), ahead));
      if (ahead == 0)
        return;
      if (sum == sums.front())
        record->moveBefore(passed[ahead - 1]);
      sum->moveBefore(passed[ahead - 1]);
    }
  }

private:
  /// Whether `op` does nothing to the step but read and accumulate.
  bool canPass(Operation *op, Buckets &written) {
    auto visit = [&](Operation *inner) {
      if (auto accumulate = dyn_cast<AccumulateOp>(inner)) {
        written.insert(bucketsByParam.lookup(accumulate.getParamAttr()));
        return true;
      }
      if (auto call = dyn_cast<CallOpInterface>(inner))
        return canPassCall(call.resolveCallableInTable(&symbols), written);
      if (auto wait = dyn_cast<WaitBucketOp>(inner))
        return !wait.getGradients();
      return isa<ReadOp, RankOp>(inner) ||
             (!isDtoptOp(inner) && !isa<CommunicationOpInterface>(inner));
    };
    return !op->walk([&](Operation *inner) {
                return WalkResult(success(visit(inner)));
              }).wasInterrupted();
  }

  bool canPassCall(Operation *callee, Buckets &written) {
    if (!callee)
      return false;
    // A recursive call finds nothing here yet.
    if (callees.try_emplace(callee).second)
      if (Buckets inside; canPass(callee, inside))
        callees[callee] = std::move(inside);
    if (callees[callee])
      written.insert_range(*callees[callee]);
    return callees[callee].has_value();
  }

  SymbolTableCollection symbols;
  DenseMap<Attribute, Attribute> bucketsByParam;
  /// What each function accumulates to, if it can be passed.
  DenseMap<Operation *, std::optional<Buckets>> callees;
};

struct OverlapSyncs : ModuleInfoPass<impl::OverlapSyncsPassBase<OverlapSyncs>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (failed(requireEarlier(moduleInfo, getArgument(),
                              {attr::kTarget, attr::kCommBufferMb})))
      return failure();
    const Target *target = targetOf(moduleInfo.module);
    if (!target || !target->overlapsCommunication)
      return success();
    SmallVector<ExpansionOp> syncs;
    moduleInfo.module->walk([&](ExpansionOp record) {
      if (record.getWritten() == "sync_grads")
        syncs.push_back(record);
    });
    SyncMover mover(moduleInfo.module);
    for (ExpansionOp record : syncs)
      mover.move(record);
    return success();
  }
};

} // namespace
} // namespace dtopt
