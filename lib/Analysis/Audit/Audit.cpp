// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Runs the audit's checks in order, and has the helpers that they share.

#include "dtopt/Analysis/Audit.h"

#include "Checks.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt::audit {

InFlightDiagnostic fault(Location loc, DiagId id) {
  InFlightDiagnostic diagnostic = error(loc, id);
  diagnostic.attachNote()
      << "this is a fault of the compiler, or of a hand edit to its IR; start "
         "from the input, and report it if it comes back";
  return diagnostic;
}

DiagId diagIdFor(GradientVerb verb) {
  switch (verb) {
  case GradientVerb::Accumulate:
  case GradientVerb::Sync:
    return DiagId::AuditSum;
  case GradientVerb::Norm:
    return DiagId::AuditNorm;
  case GradientVerb::Scale:
    return DiagId::AuditScale;
  case GradientVerb::Step:
  case GradientVerb::GatherParams:
    return DiagId::AuditUpdate;
  case GradientVerb::Zero:
    return DiagId::AuditZero;
  }
  llvm_unreachable("every verb has a diagnostic ID");
}

std::string Bucket::name() const {
  return printToString(FlatSymbolRefAttr::get(op));
}

std::string nameOf(const ParamInfo &param) {
  return printToString(FlatSymbolRefAttr::get(param.op));
}

FlatSymbolRefAttr bucketWorkedOn(Operation *op) {
  return TypeSwitch<Operation *, FlatSymbolRefAttr>(op)
      .Case<ReduceBucketOp, AddSquaresOp, ScaleBucketOp, UpdateBucketOp,
            PublishBucketOp, ZeroBucketOp>(
          [](auto work) { return work.getBucketAttr(); })
      .Default([](Operation *) { return nullptr; });
}

} // namespace dtopt::audit

LogicalResult dtopt::auditPlan(const ModuleInfo &moduleInfo) {
  using namespace audit;
  FailureOr<Layout> layout = checkSlots(moduleInfo);
  if (failed(layout) || failed(checkSharing(*layout)) ||
      failed(checkMatrices(moduleInfo)))
    return failure();
  FailureOr<std::vector<Expansion>> expansions = findExpansions(moduleInfo);
  if (failed(expansions) ||
      failed(checkSelections(moduleInfo, *layout, *expansions)))
    return failure();
  for (const Expansion &expansion : *expansions)
    if (failed(checkCoverage(*layout, expansion)))
      return failure();
  return success(succeeded(checkCohorts(*layout, *expansions)) &&
                 succeeded(checkInFlight(moduleInfo, *layout)) &&
                 succeeded(checkFusion(moduleInfo, *layout)) &&
                 succeeded(checkProgress(moduleInfo, *layout, *expansions)) &&
                 succeeded(checkRoutines(moduleInfo, *layout)));
}
