// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ops behind a fault, as JSON for python/dtopt/check/verifier.py.
//
// An op is [rank, number], where the number counts the rank's communication
// ops from 0, in the order in which it runs them.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_EVIDENCE_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_EVIDENCE_H

#include "Simulation.h"

namespace dtopt {

/// Reads a simulation that can go no further.
class Evidence {
public:
  explicit Evidence(Simulation &simulation);

  /// "clash": the two ops. "members": all ops of their match.
  llvm::json::Object ofClash(Match::Endpoint first, Match::Endpoint second);
  /// "waits": who waits for whom from `endpoint` on, up to a rank that has
  /// ended or to the wait numbered "cycle". "follows" is set instead if they
  /// lead to the waits of an earlier fault. "buffered": buffered sends would
  /// finish.
  llvm::json::Object ofWaits(Match::Endpoint endpoint);

private:
  /// For each trace that is to be shown, the ops that must be.
  using Marks = llvm::MapVector<unsigned, llvm::SmallVector<unsigned, 2>>;

  unsigned numberOf(Match::Endpoint endpoint) const;
  llvm::json::Value nameOf(Match::Endpoint endpoint) const;
  llvm::json::Object describeWait(Match::Endpoint endpoint,
                                  llvm::ArrayRef<unsigned> absent);
  llvm::StringRef stateOf(Match::Endpoint endpoint);
  llvm::json::Object drawRow(unsigned trace, llvm::ArrayRef<unsigned> marks,
                             bool isClash);
  llvm::json::Array drawTimeline(const Marks &marks, bool isClash);

  Simulation &simulation;
  const Matching &matching;
  /// For each action, the number of its first op.
  std::vector<unsigned> firstNumbers;
  /// The batches whose waits earlier faults have listed.
  llvm::DenseSet<unsigned> listed;
};

/// "rule", "message", "location" and the finding's evidence.
llvm::json::Object describeAsJson(const Finding &finding);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_EVIDENCE_H
