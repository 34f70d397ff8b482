// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks one program with its branches undecided, and splits cases only on the
// conditions that a failed check depends on.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_PROGRAMVERIFIER_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_PROGRAMVERIFIER_H

#include "Simulation.h"
#include "Tracer.h"
#include "dtopt/Analysis/RankSetIndex.h"

namespace dtopt {

class ProgramVerifier {
public:
  ProgramVerifier(const ModuleInfo &moduleInfo, const Reach &reach,
                  const Demand &demand, llvm::ArrayRef<Rank> ranks,
                  llvm::ArrayRef<Entry> entries, Queues queues,
                  Observations *observations,
                  const Launches *launches = nullptr);

  /// Gives the first fault, or what keeps it from a proof.
  std::optional<Finding> run();
  /// Whether any rank had two batches in flight, so that queues matter.
  bool overlapsBatches() const { return overlaps; }

private:
  std::optional<Finding> prove();
  std::optional<Finding> proveWithoutUnrolling();
  std::optional<Finding> findHiddenMismatch();
  /// Gives a fault of one rank, if that ends the search.
  std::optional<Finding> traceRanks(std::vector<Trace> &traces);
  std::optional<Finding> check(llvm::ArrayRef<Trace> traces);
  std::optional<Finding> checkRelatingInstances();
  std::optional<Finding> checkUnrollingIfNeeded();
  std::optional<Finding> checkLoops(Matching &matching);
  Finding withAssumptions(Finding finding) const;
  SimulationOptions optionsWith(bool hasAssumedWaits) const {
    return {.queues = queues,
            .hasAssumedWaits = hasAssumedWaits,
            .hasLaunches = context.launches != nullptr};
  }

  const ModuleInfo &moduleInfo;
  TermTable terms;
  TraceContext context;
  llvm::ArrayRef<Rank> ranks;
  llvm::ArrayRef<Entry> entries;
  RankSetIndex entryRanks;
  Queues queues;
  Observations *observations;
  llvm::SmallVector<Assumption> assumptions;
  int splitsLeft;
  int64_t relatingOpsLeft;
  TraceContext::Unrolling unrolling = TraceContext::Unrolling::Modest;
  bool overlaps = false;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_PROGRAMVERIFIER_H
