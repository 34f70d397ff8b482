// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// An expansion does the written op's work once on each bucket that it names, on
// no other, and with the written operands.

#include "Checks.h"

using namespace mlir;

namespace dtopt::audit {
namespace {

/// Checks that one kind of work is done once on each named bucket.
class Checklist {
public:
  /// `done` completes "the bucket is ...".
  Checklist(const Expansion &expansion, StringRef done)
      : expansion(expansion), record(expansion.record), done(done),
        isCrossedOff(expansion.named.size()) {
    for (const Bucket *bucket : expansion.named)
      isCrossedOff[bucket] = false;
  }

  bool has(const Bucket &bucket) const { return isCrossedOff.lookup(&bucket); }

  LogicalResult crossOff(Operation *op, const Bucket &bucket) {
    auto entry = isCrossedOff.find(&bucket);
    if (entry == isCrossedOff.end())
      return report(op, bucket) << " is " << done << ", but the written "
                                << record.getWritten() << " does not name it";
    if (std::exchange(entry->second, true))
      return report(op, bucket) << " is " << done << " twice";
    return success();
  }

  LogicalResult finish() {
    for (const Bucket *bucket : expansion.named)
      if (!has(*bucket))
        return report(record, *bucket)
               << " is not " << done << " by this " << record.getWritten();
    return success();
  }

  InFlightDiagnostic report(Operation *op, const Bucket &bucket) const {
    return fault(op, diagIdFor(expansion.verb))
           << bucket.name() << ", which holds "
           << nameOf(*bucket.params.front()) << ",";
  }

private:
  const Expansion &expansion;
  ExpansionOp record;
  StringRef done;
  DenseMap<const Bucket *, bool> isCrossedOff;
};

} // namespace

static LogicalResult checkOnceEach(const Layout &layout,
                                   const Expansion &expansion, StringRef done) {
  Checklist list(expansion, done);
  for (Operation *op : expansion.ops) {
    const Bucket &bucket = layout.find(bucketWorkedOn(op));
    if (failed(list.crossOff(op, bucket)))
      return failure();
    if (!llvm::equal(op->getOperands(), expansion.record->getOperands()))
      return list.report(op, bucket)
             << " is " << done << " by another value than the written one";
  }
  return list.finish();
}

static LogicalResult checkStep(const Layout &layout,
                               const Expansion &expansion) {
  ExpansionOp record = expansion.record;
  Checklist updated(expansion, "updated");
  Checklist gathered(expansion, "sent to its replicas");
  DenseSet<Attribute> allToAllsMade;
  for (Operation *op : expansion.ops) {
    const Bucket &bucket = layout.find(bucketWorkedOn(op));
    auto update = dyn_cast<UpdateBucketOp>(op);
    if (failed((update ? updated : gathered).crossOff(op, bucket)))
      return failure();
    if (!update) {
      if (bucket.allToAll())
        allToAllsMade.insert(bucket.allToAll());
      continue;
    }
    if (gathered.has(bucket) || allToAllsMade.contains(bucket.allToAll()))
      return updated.report(op, bucket)
             << " is updated after it is sent to its replicas";
    Type type = ParamOp(bucket.params.front()->op).getComputeType();
    if (update.getRate().getType() != type ||
        !llvm::is_contained(record.getScalars(), update.getRate()))
      return updated.report(op, bucket)
             << " is not updated with the written " << printToString(type)
             << " learning rate";
    if (update.getCondition() != record.getCondition())
      return updated.report(op, bucket)
             << " is updated under another condition than the written step";
  }
  return success(succeeded(updated.finish()) && succeeded(gathered.finish()));
}

static LogicalResult checkNorm(const Layout &layout,
                               const Expansion &expansion) {
  ArrayRef<Operation *> ops = expansion.ops;
  if (llvm::count_if(ops, llvm::IsaPred<BucketNormOp>) != 1 ||
      !isa<BucketNormOp>(ops.back()))
    return fault(expansion.record, DiagId::AuditNorm)
           << "the squares of this grad_norm must be summed once, after all of "
              "them are counted";
  Checklist counted(expansion, "counted");
  for (Operation *op : ops.drop_back()) {
    auto squares = cast<AddSquaresOp>(op);
    const Bucket &bucket = layout.find(squares.getBucketAttr());
    if (failed(counted.crossOff(op, bucket)))
      return failure();
    const ColorInfo &color = *bucket.declared().color;
    int64_t times = std::clamp<int64_t>(squares.getOwnersAttr().getInt(), 0,
                                        color.syncSize / color.shardSize);
    if (times != 1)
      return counted.report(op, bucket)
             << " is counted by " << times << " owners of each element";
  }
  // The verifier learns from this list which gradients must be synced.
  Checklist listed(expansion, "listed");
  for (Attribute name : cast<BucketNormOp>(ops.back()).getBuckets())
    if (failed(listed.crossOff(ops.back(), layout.find(name))))
      return failure();
  return success(succeeded(counted.finish()) && succeeded(listed.finish()));
}

LogicalResult checkCoverage(const Layout &layout, const Expansion &expansion) {
  switch (expansion.verb) {
  case GradientVerb::Step:
    return checkStep(layout, expansion);
  case GradientVerb::Norm:
    return checkNorm(layout, expansion);
  case GradientVerb::Scale:
    return checkOnceEach(layout, expansion, "scaled");
  case GradientVerb::Zero:
    return checkOnceEach(layout, expansion, "zeroed");
  default:
    return checkOnceEach(layout, expansion, "summed");
  }
}

} // namespace dtopt::audit
