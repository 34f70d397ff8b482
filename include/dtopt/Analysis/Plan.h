// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The decisions that partitioning and fusion wrote into a module, read back and
// checked. The lowering and the report both work from this.

#ifndef DTOPT_ANALYSIS_PLAN_H
#define DTOPT_ANALYSIS_PLAN_H

#include "dtopt/Analysis/Scratch.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "dtopt/Support/MatrixPlan.h"

namespace dtopt {

struct Slot {
  const ParamInfo *param;
  /// In elements.
  int64_t offset;
  /// For a matrix rule, the first `shard` position that owns each layer.
  llvm::ArrayRef<int64_t> owners;
  MatrixPlan matrix;
};

struct Bucket {
  unsigned index;
  BucketOp op;
  const Cohort *cohort;
  int64_t size;
  mlir::Type paramType;
  mlir::FloatType gradientType, computeType;
  ParamStorage storage;
  WorkTypes types;
  std::vector<Slot> slots;
  /// The groups and divisor that the bucket states, whatever its color says.
  const GroupInfo *sync, *shard, *sliceGroup;
  int64_t syncSize, shardSize;
  double divisor;
  /// See dtopt.bucket.
  std::optional<int64_t> allToAll;
  /// If its cohort is staged: the all-gather's pieces, and the elements of the
  /// buffer that each passes through.
  int64_t pieces = 0, stagingSize = 0;
};

class Plan {
public:
  /// Fails, with a diagnostic, unless every parameter has a proper slot.
  static mlir::FailureOr<Plan> read(const ModuleInfo &moduleInfo);

  const Bucket &bucket(mlir::FlatSymbolRefAttr name) const {
    return buckets[bucketsByName.at(name.getAttr())];
  }

  const ModuleInfo *moduleInfo = nullptr;
  const Target *target = nullptr;
  std::vector<Bucket> buckets;

private:
  llvm::DenseMap<mlir::StringAttr, unsigned> bucketsByName;
};

/// Writes the report that docs/plan.md describes.
void writePlanReport(const ModuleInfo &moduleInfo, const Plan &plan,
                     llvm::raw_ostream &out);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_PLAN_H
