// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds communication that the verifier cannot follow, which voids a proof.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_FOREIGNCOMMUNICATION_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_FOREIGNCOMMUNICATION_H

#include "Finding.h"

namespace dtopt {

/// A finding for the first of each kind of other dialects' ops that are known
/// to communicate. It goes by names, since a dialect need not be registered.
std::vector<Finding> findForeignCommunication(mlir::Operation *module);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_FOREIGNCOMMUNICATION_H
