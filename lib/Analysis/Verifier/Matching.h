// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Matches sends with receives, and the members' parts of each collective.
// Without wildcard receives, order alone decides that.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_MATCHING_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_MATCHING_H

#include "Trace.h"

namespace dtopt {

/// An action of one of the traces.
struct Site {
  unsigned trace, action;
  bool operator==(const Site &) const = default;
};

/// A send and its receive, one collective of one instance, or the ends of
/// loops that communicate with each other.
struct Match {
  /// One rank's part in it.
  struct Endpoint {
    Site site;
    unsigned message;
  };
  llvm::SmallVector<Endpoint, 2> endpoints;
  /// How many of the traced ranks must arrive.
  size_t expected;
};

/// Counts the traced members of instances, for each group once.
class TracedMembers {
public:
  explicit TracedMembers(llvm::ArrayRef<Trace> traces) : traces(traces) {}

  /// In the instance of `group` that `leader` leads.
  size_t count(const GroupInfo *group, Rank leader);

private:
  llvm::ArrayRef<Trace> traces;
  llvm::DenseMap<const GroupInfo *, llvm::DenseMap<Rank, size_t>> byGroup;
};

class Matching {
public:
  explicit Matching(llvm::ArrayRef<Trace> traces);

  /// Makes loops that communicate with each other end together, so that what
  /// holds for one round holds for any number. Call it only once all messages
  /// are known to agree. Fails if the loops do not correspond one to one.
  std::optional<Finding> tieLoops(const ModuleInfo &moduleInfo);

  const Action &action(Site site) const {
    return traces[site.trace].actions[site.action];
  }
  /// Numbers the actions of all traces densely.
  unsigned indexOf(Site site) const {
    return firstActions[site.trace] + site.action;
  }
  unsigned actionCount() const { return matchesByAction.size(); }
  /// The match of each of the action's messages.
  llvm::ArrayRef<unsigned> matchesOf(Site site) const {
    return matchesByAction[indexOf(site)];
  }

  llvm::ArrayRef<Trace> traces;
  std::vector<Match> matches;

private:
  std::vector<unsigned> firstActions;
  std::vector<llvm::SmallVector<unsigned, 2>> matchesByAction;
};

/// A group with a sender, a receiver and any tag, or with an instance's leader
/// and -1.
using Channel = std::tuple<const GroupInfo *, Rank, Rank, const Term *>;
Channel channelOf(const Message &message, Rank rank);

/// The rank at the other end of a send or receive of `rank`.
Rank peerOf(const Message &message, Rank rank);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_MATCHING_H
