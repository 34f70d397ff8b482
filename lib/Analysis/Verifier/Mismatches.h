// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds ops that disagree in a program that cannot be proved, so that allowing
// what is unproven hides none of them.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_MISMATCHES_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_MISMATCHES_H

#include "Reach.h"
#include "Trace.h"

namespace dtopt {

/// The traces have a Gap for each op that could not be followed. Messages are
/// paired by order for as long as that is certain. After that, one is at fault
/// if it disagrees with every message that it could be matched with.
std::optional<Finding> findMismatch(const ModuleInfo &moduleInfo,
                                    const Reach &reach,
                                    llvm::ArrayRef<Trace> traces);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_MISMATCHES_H
