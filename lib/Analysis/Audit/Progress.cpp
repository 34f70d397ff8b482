// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The communication that fusion inserted cannot hang.

#include "Checks.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Schedule/Ops.h"

using namespace mlir;

namespace dtopt::audit {

/// Whether it communicates as the written op is defined to: color by color,
/// with slices gathered before the updated parameters are all-gathered. Buckets
/// come in one order everywhere. An update that needs no other rank may run
/// ahead of its color.
static bool keepsWrittenOrder(const Layout &layout,
                              const Expansion &expansion) {
  using OrderKey = std::tuple<unsigned, unsigned, unsigned>;
  OrderKey lastWorked, lastGathered;
  unsigned color = 0;
  std::optional<unsigned> gatheringColor;
  for (Operation *op : expansion.ops) {
    if (!isa<ReduceBucketOp, UpdateBucketOp, PublishBucketOp>(op))
      continue;
    const Bucket &bucket = layout.find(bucketWorkedOn(op));
    const GroupInfo *slices = bucket.declared().sliceGroup;
    unsigned own = bucket.declared().color->index;
    OrderKey key{own, slices ? slices->index : 0, bucket.index};
    bool gathersParams = isa<PublishBucketOp>(op);
    if (key < std::exchange(gathersParams ? lastGathered : lastWorked, key))
      return false;
    if (isa<UpdateBucketOp>(op) && bucket.declared().hasLayers() && !slices &&
        llvm::all_of(bucket.params, [](const ParamInfo *param) {
          return cutOf(*param) == 1 && spreadOf(*param) == 1;
        }))
      continue;
    if (own < std::exchange(color, own) ||
        (!gathersParams && slices && gatheringColor == color))
      return false;
    if (gathersParams)
      gatheringColor = color;
  }
  return true;
}

/// Buckets of one cohort and one kind get the same ops on the same groups.
/// Where all ops keep one order, ranks that agree on the first and the last of
/// them agree on those between. This gives a copy in which those are part of
/// the first, so that the verifier's work does not grow with their number. It
/// gives null if there are none.
static OwningOpRef<ModuleOp> condense(const ModuleInfo &moduleInfo,
                                      const Layout &layout) {
  using Kind = std::tuple<Attribute, const ColorInfo *, const RankSet *,
                          const RuleInfo *, const GroupInfo *, Attribute>;
  // Each routine that may communicate differently must be seen.
  DenseMap<Attribute, llvm::SetVector<Attribute>> routines;
  moduleInfo.module->walk([&](Operation *op) {
    if (FlatSymbolRefAttr bucket = bucketWorkedOn(op))
      if (Attribute routine = op->getDiscardableAttr(sched::kBy))
        routines[bucket].insert(routine);
  });
  DenseMap<Kind, SmallVector<BucketOp>> alike;
  for (const Bucket &bucket : layout.buckets)
    if (Attribute cohort = BucketOp(bucket.op).getCohortAttr()) {
      const Cohort &declared = bucket.declared();
      alike[{cohort, declared.color, declared.holders, declared.rule,
             declared.sliceGroup,
             ArrayAttr::get(
                 cohort.getContext(),
                 routines[FlatSymbolRefAttr::get(bucket.op)].getArrayRef())}]
          .push_back(bucket.op);
    }

  DenseSet<Attribute> dropped;
  DenseMap<Attribute, SmallVector<Attribute>> mergedParams;
  for (auto &[kind, buckets] : alike)
    for (BucketOp bucket : ArrayRef(buckets).drop_back()) {
      llvm::append_range(mergedParams[buckets.front().getSymNameAttr()],
                         bucket.getParams());
      if (bucket != buckets.front())
        dropped.insert(bucket.getSymNameAttr());
    }
  if (dropped.empty())
    return nullptr;

  auto isDropped = [&](Attribute name) {
    return name && dropped.contains(cast<FlatSymbolRefAttr>(name).getAttr());
  };
  OwningOpRef<ModuleOp> copy = ModuleOp(moduleInfo.module).clone();
  Builder builder(*copy);
  copy->walk([&](Operation *op) {
    if (auto bucket = dyn_cast<BucketOp>(op)) {
      StringAttr name = bucket.getSymNameAttr();
      if (dropped.contains(name))
        op->erase();
      else if (mergedParams.contains(name))
        bucket.setParamsAttr(builder.getArrayAttr(mergedParams[name]));
    } else if (auto norm = dyn_cast<BucketNormOp>(op)) {
      norm.setBucketsAttr(builder.getArrayAttr(
          llvm::filter_to_vector(norm.getBuckets(), std::not_fn(isDropped))));
    } else if (isa<WaitBucketOp>(op) || isDropped(bucketWorkedOn(op))) {
      op->erase();
    }
  });
  return copy;
}

/// Warnings are dropped: they are about the input, and have been given.
static LogicalResult verifyAgain(const ModuleInfo &moduleInfo,
                                 VerifierOptions options) {
  std::optional<Diagnostic> found;
  {
    ScopedDiagnosticHandler handler(
        moduleInfo.module->getContext(), [&](Diagnostic &diagnostic) {
          if (!found && diagnostic.getSeverity() == DiagnosticSeverity::Error)
            found = std::move(diagnostic);
          return success();
        });
    (void)verifyCommunication(moduleInfo, options);
  }
  if (!found)
    return success();
  InFlightDiagnostic diagnostic = fault(found->getLocation(), DiagId::AuditHang)
                                  << "the verifier refuses the fused step: "
                                  << found->str();
  for (Diagnostic &note : found->getNotes())
    diagnostic.attachNote(note.getLocation()) << note.str();
  diagnostic.attachNote()
      << "if --dtopt-verify-comm refuses the input too, fix that instead";
  return diagnostic;
}

LogicalResult checkProgress(const ModuleInfo &moduleInfo, const Layout &layout,
                            ArrayRef<Expansion> expansions) {
  bool isInOrder = llvm::all_of(expansions, [&](const Expansion &expansion) {
    return keepsWrittenOrder(layout, expansion);
  });
  bool isPredicated = llvm::any_of(expansions, [](const Expansion &expansion) {
    return ExpansionOp(expansion.record).getCondition();
  });
  // A step that communicates just when the written one does adds no doubt to
  // what the user has let through. Any other needs a proof of its own.
  bool needsProof = !isInOrder || isPredicated;
  const Target *target = targetOf(moduleInfo.module);
  VerifierOptions options{.unprovenIsError = needsProof,
                          .launchOrderIsError =
                              needsProof && target &&
                              target->launchOrder !=
                                  Target::LaunchOrder::Harmless};

  bool isInterleaved =
      llvm::any_of(expansions, std::mem_fn(&Expansion::isInterleaved));
  OwningOpRef<ModuleOp> condensed =
      isInOrder && !isInterleaved ? condense(moduleInfo, layout) : nullptr;
  if (!condensed)
    return verifyAgain(moduleInfo, options);
  FailureOr<std::unique_ptr<ModuleInfo>> smaller = buildModuleInfo(*condensed);
  return failed(smaller) ? failure() : verifyAgain(**smaller, options);
}

} // namespace dtopt::audit
