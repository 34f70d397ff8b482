// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Seeks values under which a fault's conditions hold. A fault without such an
// example may never happen, and is only unproven.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_EXAMPLE_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_EXAMPLE_H

#include "Terms.h"
#include "llvm/ADT/MapVector.h"

namespace dtopt {

/// A value for each term that the conditions are computed from.
using Example = llvm::MapVector<const Term *, mlir::Attribute>;

/// It tries a few values near the constants that occur, so it may miss one.
std::optional<Example> findExample(llvm::ArrayRef<Assumption> conditions);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_EXAMPLE_H
