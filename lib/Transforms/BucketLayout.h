// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Decides which parameters share a bucket, and where each lies in it.

#ifndef DTOPT_LIB_TRANSFORMS_BUCKETLAYOUT_H
#define DTOPT_LIB_TRANSFORMS_BUCKETLAYOUT_H

#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt {

struct DeclaredBucket {
  mlir::FlatSymbolRefAttr name;
  const Cohort *cohort;
  llvm::SmallVector<const ParamInfo *> params;
  /// Whether the next bucket of its cohort has the same all-to-all.
  bool sharesAllToAllWithNext;
};

/// Writes a dtopt.bucket for each, and gives them in the order in which their
/// gradients become ready. With a limit of 0, each parameter gets its own.
std::vector<DeclaredBucket> declareBuckets(const ModuleInfo &moduleInfo,
                                           const Target &target,
                                           double limitBytes);

/// Puts `to` on the device of `from`.
void copyDevice(mlir::Operation *from, mlir::Operation *to);

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_BUCKETLAYOUT_H
