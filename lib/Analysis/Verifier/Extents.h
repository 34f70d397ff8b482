// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the values behind a transfer's dynamic sizes, for ranks to be compared.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_EXTENTS_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_EXTENTS_H

#include "dtopt/Dialect/Interfaces.h"

namespace dtopt {

/// For each dynamic dimension of the transfer's type, the `index` that sets it
/// within its function, or null if there is no such value.
llvm::SmallVector<mlir::OpFoldResult>
findDynamicExtents(const Transfer &transfer);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_EXTENTS_H
