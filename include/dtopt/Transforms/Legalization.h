// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// How dtopt-legalize-for-target's decisions are read back.

#ifndef DTOPT_TRANSFORMS_LEGALIZATION_H
#define DTOPT_TRANSFORMS_LEGALIZATION_H

#include "dtopt/Analysis/Plan.h"

namespace dtopt {

/// The type and reduction that `op` states, and those that the target must use
/// on the wire. Nothing, for an op that moves no elements.
std::optional<std::pair<Wire, Wire>> findWires(const Plan &plan,
                                               mlir::Operation *op);
/// The same for a bucket's gradients, whose reduce-scatter the host may start
/// as well.
std::pair<Wire, Wire> findGradientWires(const Plan &plan, const Bucket &bucket);
/// Whether `op` has the wire attributes that the target needs.
bool isLegalized(const Plan &plan, mlir::Operation *op);

} // namespace dtopt

#endif // DTOPT_TRANSFORMS_LEGALIZATION_H
