// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The audit's checks, in the order in which they run. Each relies on those
// before it. None uses Plan, ModuleInfo::select or the passes' grouping into
// cohorts, since a fault in those would then go unseen.

#ifndef DTOPT_LIB_ANALYSIS_AUDIT_CHECKS_H
#define DTOPT_LIB_ANALYSIS_AUDIT_CHECKS_H

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt::audit {

struct Bucket {
  unsigned index;
  BucketOp op;
  llvm::SmallVector<const ParamInfo *, 1> params;

  /// The color, holders, rule and slice group of its first parameter.
  const Cohort &declared() const { return *params.front()->cohort; }
  std::string name() const;
  mlir::IntegerAttr allToAll() const { return BucketOp(op).getAllToAllAttr(); }
};

struct Layout {
  std::vector<Bucket> buckets;
  llvm::DenseMap<mlir::Attribute, unsigned> bucketsByName;
  /// By the parameter's index.
  std::vector<unsigned> bucketsByParam;

  const Bucket &find(mlir::Attribute name) const {
    return buckets[bucketsByName.at(name)];
  }
};

/// A written op, and the bucket ops that stand for it.
struct Expansion {
  ExpansionOp record;
  GradientVerb verb;
  /// All but waits, in order.
  llvm::SmallVector<mlir::Operation *> ops;
  /// The buckets that the written op names.
  llvm::SmallVector<const Bucket *> named;
  /// Whether ops with effects of their own stand between those of a sync.
  bool isInterleaved = false;
};

/// An error, with a note that the compiler or a hand edit has caused it.
mlir::InFlightDiagnostic fault(mlir::Location loc, DiagId id);
inline mlir::InFlightDiagnostic fault(mlir::Operation *op, DiagId id) {
  return fault(op->getLoc(), id);
}
/// The ID for faults in the expansion of such a written op.
DiagId diagIdFor(GradientVerb verb);
std::string nameOf(const ParamInfo &param);
/// How many owners each of its layers has.
int64_t cutOf(const ParamInfo &param);
/// How many co-owners divide its iterations.
int64_t spreadOf(const ParamInfo &param);
/// Whether each of its layers goes to one of the holders of its slices.
bool goesToOwners(const ParamInfo &param);
/// Null unless `op` works on one bucket. A wait is no work.
mlir::FlatSymbolRefAttr bucketWorkedOn(mlir::Operation *op);

mlir::FailureOr<Layout> checkSlots(const ModuleInfo &moduleInfo);
mlir::LogicalResult checkSharing(const Layout &layout);
mlir::LogicalResult checkMatrices(const ModuleInfo &moduleInfo);
mlir::FailureOr<std::vector<Expansion>>
findExpansions(const ModuleInfo &moduleInfo);
/// Fills in Expansion::named.
mlir::LogicalResult
checkSelections(const ModuleInfo &moduleInfo, const Layout &layout,
                llvm::MutableArrayRef<Expansion> expansions);
mlir::LogicalResult checkCoverage(const Layout &layout,
                                  const Expansion &expansion);
mlir::LogicalResult checkCohorts(const Layout &layout,
                                 llvm::ArrayRef<Expansion> expansions);
mlir::LogicalResult checkInFlight(const ModuleInfo &moduleInfo,
                                  const Layout &layout);
mlir::LogicalResult checkFusion(const ModuleInfo &moduleInfo,
                                const Layout &layout);
mlir::LogicalResult checkProgress(const ModuleInfo &moduleInfo,
                                  const Layout &layout,
                                  llvm::ArrayRef<Expansion> expansions);
mlir::LogicalResult checkRoutines(const ModuleInfo &moduleInfo,
                                  const Layout &layout);

} // namespace dtopt::audit

#endif // DTOPT_LIB_ANALYSIS_AUDIT_CHECKS_H
