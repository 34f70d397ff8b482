// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A fused update takes over its bucket's fused sum, and uses up the gradients.
// So nothing else may read them from that sum on until they are zeroed. Fused
// ops have other barriers and collectives at run time, so replicas must fuse
// alike.

#include "Checks.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/CallInterfaces.h"

#include <map>

using namespace mlir;

namespace dtopt::audit {
namespace {

/// By bucket, the fused op since which its gradients may not be the sum.
using Unreadable = std::map<unsigned, Operation *>;

bool isFused(Operation *op) { return op->hasAttr(attr::kFused); }

class FusionChecker {
public:
  FusionChecker(const ModuleInfo &moduleInfo, const Layout &layout)
      : moduleInfo(moduleInfo), layout(layout) {
    moduleInfo.module->walk([&](Operation *op) {
      if (isa<CallOpInterface>(op) || bucketWorkedOn(op))
        for (Operation *around = op; around && relevant.insert(around).second;)
          around = around->getParentOp();
      if (!isDtoptOp(op))
        op->getAttrDictionary().walk([&](SymbolRefAttr name) {
          mentioned.insert(name.getRootReference());
        });
    });
  }

  LogicalResult run() {
    DenseSet<Operation *> entries;
    for (const auto &[name, ofProgram] : moduleInfo.programs)
      for (const Entry &entry : ofProgram)
        entries.insert(entry.function);
    for (Operation &op : ModuleOp(moduleInfo.module).getOps())
      if (!entries.contains(&op) && failed(compareSites(&op, nullptr)))
        return failure();
    const auto inFunctions = firstSites;
    for (const auto &[name, ofProgram] : moduleInfo.programs) {
      firstSites = inFunctions;
      for (const Entry &entry : ofProgram)
        if (failed(compareSites(entry.function, entry.ranks)) ||
            failed(followEntry(entry)))
          return failure();
    }
    return success();
  }

private:
  /// `ranks` is null outside entries.
  LogicalResult compareSites(Operation *function, const RankSet *ranks) {
    return failure(function
                       ->walk([&](Operation *op) {
                         return WalkResult(compareSite(op, ranks));
                       })
                       .wasInterrupted());
  }

  LogicalResult compareSite(Operation *op, const RankSet *ranks) {
    if (!isa<ReduceBucketOp, UpdateBucketOp>(op))
      return success();
    const Bucket &bucket = layout.find(bucketWorkedOn(op));
    auto update = dyn_cast<UpdateBucketOp>(op);
    if (isFused(op) && (!ranks || bucket.declared().hasLayers() ||
                        (update && update.getCondition())))
      return fault(op, DiagId::AuditUpdate)
             << "only an entry's unconditional elementwise update can be "
                "fused, and this is not one for "
             << bucket.name();
    if (ranks &&
        !ranks->firstShared(moduleInfo.mesh, *bucket.declared().holders))
      return success();
    Operation *first =
        firstSites.try_emplace({bucket.index, op->getName()}, op).first->second;
    if (isFused(first) == isFused(op))
      return success();
    InFlightDiagnostic diagnostic =
        fault(op, DiagId::AuditHang)
        << "replicas of " << bucket.name()
        << " may be matched here and in another op, of which only one is fused";
    diagnostic.attachNote(first->getLoc()) << "the other op";
    return diagnostic;
  }

  LogicalResult followEntry(const Entry &entry) {
    FunctionOpInterface function = entry.function;
    Unreadable state;
    if (failed(follow(function.getFunctionBody(), state)))
      return failure();
    if (state.empty() || (!entry.leavesSyncedGrads &&
                          !mentioned.contains(function.getNameAttr())))
      return success();
    return report(function, *state.begin(), "hand on");
  }

  LogicalResult follow(Region &region, Unreadable &state) {
    for (Block &block : region) {
      for (Operation &op : block)
        if (relevant.contains(&op) && failed(pass(&op, state)))
          return failure();
      if (!region.hasOneBlock() && !state.empty())
        return report(&block.back(), *state.begin(), "lead to a reader of");
    }
    return success();
  }

  LogicalResult pass(Operation *op, Unreadable &state) {
    if (FlatSymbolRefAttr name = bucketWorkedOn(op))
      return passWork(op, layout.find(name).index, state);
    if (isa<CallOpInterface>(op) && !state.empty())
      return report(op, *state.begin(), "read");
    const Unreadable before = state;
    if (isa<scf::IfOp>(op))
      state.clear();
    for (Region &region : op->getRegions()) {
      Unreadable inside = before;
      if (failed(follow(region, inside)))
        return failure();
      // Any op but a branch may run its regions again.
      for (const auto &entry : inside)
        if (!isa<scf::IfOp>(op) && !before.contains(entry.first))
          return report(op, entry, "read");
      for (auto [bucket, since] : inside)
        if (isa<UpdateBucketOp>(since) || !state.contains(bucket))
          state[bucket] = since;
    }
    return success();
  }

  LogicalResult passWork(Operation *op, unsigned bucket, Unreadable &state) {
    auto found = state.find(bucket);
    if (found != state.end() && isa<AddSquaresOp, UpdateBucketOp>(op) &&
        !(isFused(op) && isa<ReduceBucketOp>(found->second)))
      return report(op, *found, "read");
    if (isa<ZeroBucketOp>(op))
      state.erase(bucket);
    else if (isa<ReduceBucketOp, UpdateBucketOp>(op) && isFused(op))
      state[bucket] = op;
    return success();
  }

  LogicalResult report(Operation *op, const Unreadable::value_type &entry,
                       StringRef verb) const {
    bool isSum = isa<ReduceBucketOp>(entry.second);
    return fault(op, isSum ? DiagId::AuditSum : DiagId::AuditZero)
           << "this " << op->getName().stripDialect() << " may " << verb
           << " the gradients of " << layout.buckets[entry.first].name()
           << (isSum ? ", whose sum is left to a fused update"
                     : ", which a fused update has zeroed");
  }

  const ModuleInfo &moduleInfo;
  const Layout &layout;
  /// Ops that work on a bucket or call something, or that hold such ops.
  DenseSet<Operation *> relevant;
  DenseSet<Attribute> mentioned;
  DenseMap<std::pair<unsigned, OperationName>, Operation *> firstSites;
};

} // namespace

LogicalResult checkFusion(const ModuleInfo &moduleInfo, const Layout &layout) {
  return FusionChecker(moduleInfo, layout).run();
}

} // namespace dtopt::audit
