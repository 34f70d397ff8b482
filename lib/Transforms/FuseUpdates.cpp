// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-fuse-updates pass: finds the updates that are their gradients' last
// readers, and so can be fused with the collectives around them.

#include "dtopt/Analysis/Target.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_FUSEUPDATESPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

class UpdateFuser {
public:
  explicit UpdateFuser(const ModuleInfo &moduleInfo) : moduleInfo(moduleInfo) {
    for (BucketOp op : ModuleOp(moduleInfo.module).getOps<BucketOp>()) {
      numbers.try_emplace(op.getSymNameAttr(), cohorts.size());
      cohorts.push_back(
          moduleInfo.findParam(cast<FlatSymbolRefAttr>(op.getParams()[0]))
              ->cohort);
    }
    for (const Cohort &cohort : moduleInfo.cohorts)
      if (cohort.sliceGroup && cohort.hasLayers())
        sliced.insert(cohort.color);
  }

  void run() {
    DenseSet<Operation *> entries = findPlainEntries();
    // A function may serve any program, on any rank.
    Decisions everywhere(cohorts.size());
    for (Operation &op : ModuleOp(moduleInfo.module).getOps())
      if (!entries.contains(&op))
        decide(&op, nullptr, everywhere);
    for (const auto &[name, ofProgram] : moduleInfo.programs) {
      Decisions decisions = everywhere;
      for (const Entry &entry : ofProgram) {
        if (!entries.contains(entry.function))
          continue;
        Unread unread(cohorts.size(), !entry.leavesSyncedGrads);
        scan(FunctionOpInterface(entry.function).getFunctionBody(), unread);
        decide(entry.function, entry.ranks, decisions);
      }
      for (const Entry &entry : ofProgram)
        mark(entry.function, decisions);
    }
  }

private:
  /// For each bucket, whether its synced gradients are zeroed before any path
  /// reads them.
  using Unread = llvm::BitVector;
  /// Replicas may run different ops, so all of a program's must be alike.
  struct Decision {
    bool fusesUpdates = true, defersSums = true;
  };
  using Decisions = std::vector<Decision>;

  unsigned numberOf(FlatSymbolRefAttr bucket) const {
    return numbers.at(bucket.getAttr());
  }

  /// The entries that only the host calls.
  DenseSet<Operation *> findPlainEntries() const {
    DenseSet<Attribute> called;
    moduleInfo.module->walk([&](Operation *op) {
      if (!isDtoptOp(op))
        op->getAttrDictionary().walk([&](SymbolRefAttr name) {
          called.insert(name.getRootReference());
        });
    });
    DenseSet<Operation *> found;
    for (const auto &[name, entries] : moduleInfo.programs)
      for (const Entry &entry : entries)
        if (!called.contains(SymbolTable::getSymbolName(entry.function)))
          found.insert(entry.function);
    return found;
  }

  /// Goes backwards, and adds to `candidates`.
  void scan(Region &region, Unread &unread) {
    if (!region.hasOneBlock()) {
      if (!region.empty())
        unread.reset();
      return;
    }
    // The buckets whose next reader is a candidate in this block.
    DenseSet<unsigned> consumedNext;
    for (Operation &op : llvm::reverse(region.front())) {
      if (auto zero = dyn_cast<ZeroBucketOp>(op)) {
        unread.set(numberOf(zero.getBucketAttr()));
        consumedNext.erase(numberOf(zero.getBucketAttr()));
      } else if (auto squares = dyn_cast<AddSquaresOp>(op)) {
        unread.reset(numberOf(squares.getBucketAttr()));
        consumedNext.erase(numberOf(squares.getBucketAttr()));
      } else if (auto update = dyn_cast<UpdateBucketOp>(op)) {
        unsigned bucket = numberOf(update.getBucketAttr());
        consumedNext.erase(bucket);
        if (unread.test(bucket) && !update.getCondition()) {
          candidates.insert(update);
          consumedNext.insert(bucket);
        }
        unread.reset(bucket);
      } else if (auto reduce = dyn_cast<ReduceBucketOp>(op)) {
        if (consumedNext.erase(numberOf(reduce.getBucketAttr())))
          candidates.insert(reduce);
      } else if (mayReadGradients(op)) {
        scanRegions(op, unread);
        consumedNext.clear();
      }
    }
  }

  void scanRegions(Operation &op, Unread &unread) {
    if (!isa<scf::IfOp>(op))
      unread.reset();
    const Unread after = unread;
    // A branch runs exactly one of its arms, which may be empty.
    if (isa<scf::IfOp>(op))
      unread.set();
    for (Region &region : op.getRegions()) {
      Unread inside = after;
      scan(region, inside);
      unread &= inside;
    }
  }

  static bool mayReadGradients(Operation &op) {
    return op.walk([](Operation *inner) {
               return isa<CallOpInterface, ExpansionOp>(inner)
                          ? WalkResult::interrupt()
                          : WalkResult::advance();
             }).wasInterrupted() &&
           !isa<ExpansionOp>(op);
  }

  /// Null `ranks` stands for all.
  void decide(Operation *function, const RankSet *ranks, Decisions &decisions) {
    auto counts = [&](Operation *op, unsigned bucket) {
      return !candidates.contains(op) &&
             (!ranks ||
              ranks->firstShared(moduleInfo.mesh, *cohorts[bucket]->holders));
    };
    function->walk([&](Operation *op) {
      if (auto update = dyn_cast<UpdateBucketOp>(op)) {
        unsigned bucket = numberOf(update.getBucketAttr());
        decisions[bucket].fusesUpdates &= !counts(op, bucket);
      } else if (auto reduce = dyn_cast<ReduceBucketOp>(op)) {
        unsigned bucket = numberOf(reduce.getBucketAttr());
        decisions[bucket].defersSums &= !counts(op, bucket);
      }
    });
  }

  void mark(Operation *function, const Decisions &decisions) {
    function->walk([&](GradientOpInterface op) {
      if (!candidates.contains(op))
        return;
      unsigned bucket =
          numberOf(cast<FlatSymbolRefAttr>(op.getAction().targets));
      const Cohort &cohort = *cohorts[bucket];
      bool isSum = isa<ReduceBucketOp>(op);
      // Co-owners would have to all-reduce in the middle of the loop.
      bool canDefer = decisions[bucket].defersSums &&
                      cohort.color->syncSize == cohort.color->shardSize;
      if (!cohort.hasLayers() && !sliced.contains(cohort.color) &&
          decisions[bucket].fusesUpdates && (!isSum || canDefer))
        op->setAttr(attr::kFused, UnitAttr::get(op->getContext()));
    });
  }

  const ModuleInfo &moduleInfo;
  DenseMap<StringAttr, unsigned> numbers;
  std::vector<const Cohort *> cohorts;
  /// Colors with sliced matrices. A fused update would communicate in its shard
  /// group early, while a member may still wait for slices.
  DenseSet<const ColorInfo *> sliced;
  /// Updates that read their gradients last, and sums that only those read.
  DenseSet<Operation *> candidates;
};

struct FuseUpdates : ModuleInfoPass<impl::FuseUpdatesPassBase<FuseUpdates>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (failed(requireEarlier(moduleInfo, getArgument(),
                              {attr::kTarget, attr::kCommBufferMb})))
      return failure();
    const Target *target = targetOf(moduleInfo.module);
    if (!target || target->kernels != Target::Kernels::Vector)
      return success();
    return decideOnce(moduleInfo, attr::kSharedMemory,
                      BoolAttr::get(&getContext(), sharedMemory), [&] {
                        UpdateFuser(moduleInfo).run();
                        return success();
                      });
  }
};

} // namespace
} // namespace dtopt
