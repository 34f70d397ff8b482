// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns the gradient ops into ops on buckets.

#ifndef DTOPT_LIB_TRANSFORMS_GRADIENTEXPANSION_H
#define DTOPT_LIB_TRANSFORMS_GRADIENTEXPANSION_H

#include "BucketLayout.h"
#include "dtopt/Analysis/Target.h"

namespace dtopt {

/// Replaces each gradient op but `accumulate` with a record of it and its ops
/// on `buckets`, and adds a wait wherever a buffer could be in flight.
mlir::LogicalResult expandGradientOps(const ModuleInfo &moduleInfo,
                                      const Target &target,
                                      llvm::ArrayRef<DeclaredBucket> buckets,
                                      bool overlapsParams);

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_GRADIENTEXPANSION_H
