// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Two instances that are given equal operands, position by position, get equal
// results. So a flag that is reduced over one group and then another is equal
// over both.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_EQUALRESULTS_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_EQUALRESULTS_H

#include "Trace.h"

namespace dtopt {

/// For the result of one instance's collective, an equal one of another's.
using EqualResults = llvm::DenseMap<const Term *, const Term *>;

/// Whether instances have to run their collectives under the same guard.
/// Without that, the answer is only a guess.
enum class Guards : uint8_t { Ignored, Compared };

EqualResults findEqualResults(llvm::ArrayRef<Trace> traces, Guards guards);

/// Whether all that `assumed` says follows from `found`.
bool follows(const EqualResults &assumed, const EqualResults &found);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_EQUALRESULTS_H
