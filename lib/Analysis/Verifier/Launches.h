// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A device library runs one collective at a time, or some sends and receives of
// one group. So a batch becomes several launches, and their order matters.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_LAUNCHES_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_LAUNCHES_H

#include "Trace.h"
#include "dtopt/Analysis/CommunicationVerifier.h"

namespace dtopt {

/// The ops whose partners come soonest go first, by one measure of their delay.
/// Ties go by group, so that partners that batch alike agree however they list
/// their ops.
Launches assignLaunches(const ModuleInfo &moduleInfo, const Delays &delays,
                        int64_t Delay::*measure);

std::vector<Action> splitIntoLaunches(const Action &batch,
                                      const Launches &launches);

/// Whether a launch of `rank` may run its messages one after another, in an
/// order that depends on the machine.
bool mayRunSerially(const Action &launch, Rank rank);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_LAUNCHES_H
