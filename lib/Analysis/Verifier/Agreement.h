// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks that matched ops agree, and that replicas run the same gradient ops.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_AGREEMENT_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_AGREEMENT_H

#include "Trace.h"

namespace dtopt {

/// A message, with who sends it and when.
struct Party {
  Rank rank;
  const Term *guard;
  const Message &message;
  const Iteration *iteration;
};

bool isSender(const Party &party);

/// Compares two matched messages.
std::optional<Finding> findDisagreement(const ModuleInfo &moduleInfo,
                                        const Party &a, const Party &b);

/// Compares the gradient ops of each color's replicas.
std::optional<Finding> findDivergentReplicas(const ModuleInfo &moduleInfo,
                                             llvm::ArrayRef<Trace> traces);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_AGREEMENT_H
