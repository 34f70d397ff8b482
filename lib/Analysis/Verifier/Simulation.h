// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Runs the ranks' traces together under the queue model, to find mismatches and
// deadlocks.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H

#include "Agreement.h"
#include "Matching.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "llvm/ADT/IntEqClasses.h"

#include <deque>

namespace dtopt {

enum class Queues : uint8_t { PerGroup, OnePerRank };

struct SimulationOptions {
  Queues queues = Queues::PerGroup;
  bool hasAssumedWaits = false;
  /// A send finishes without its receive.
  bool buffersSends = false;
  /// Each batch is a device's launch, whose messages may have to end together.
  bool hasLaunches = false;
};

class Simulation {
public:
  /// It adds to `observations` unless that is null.
  Simulation(const ModuleInfo &moduleInfo, const Matching &matching,
             SimulationOptions options, Observations *observations = nullptr);

  /// Gives the first disagreement, or else the deadlock, if there is one. Its
  /// `others` are independent of it.
  std::optional<Finding> run();

private:
  friend class Evidence;

  struct Batch {
    /// Earlier batches of the rank that share a queue with it, and later ones.
    llvm::SmallVector<unsigned, 1> ahead, behind;
    /// Unfinished batches ahead of it, plus one until the rank starts it.
    unsigned obstacles = 1;
    unsigned openMessages = 0;
    /// The longest chains of batches before its start, and up to its end.
    unsigned startsAt = 0, endsAt = 0;
    bool isFinished = false;
  };
  /// The arrivals at a match so far. Later ones are compared with `first`.
  struct MatchState {
    size_t count = 0;
    Match::Endpoint first = {};
    /// When its last member arrived; see Batch.
    unsigned time = 0;
  };

  /// Matches that are sure to finish only once the members of all have arrived.
  struct TiedMatches {
    llvm::SmallVector<unsigned, 2> matches;
    size_t full = 0;
  };

  // Simulation.cpp
  void tieLaunches();
  Batch &batch(Site site) { return batches[matching.indexOf(site)]; }
  Party partyAt(Match::Endpoint endpoint) const;
  void orderQueues(unsigned trace);
  void advance(unsigned trace);
  void removeObstacle(Site site);
  void finish(Site site);
  std::optional<Finding> activate(Site site);
  std::optional<Finding> compare(MatchState &matchState,
                                 Match::Endpoint endpoint);

  void noteFull(unsigned match);
  void complete(unsigned match);
  void observe(unsigned match);
  void observeDelays(Site site);
  /// Keeps a fault, unless one that is known may have caused it.
  void keep(Finding finding, llvm::ArrayRef<Match::Endpoint> involved);
  /// Gives a disagreement after which nothing can be trusted.
  std::optional<Finding> simulate();
  /// The first `clashes` faults are disagreements, and the rest deadlocks.
  void attachEvidence(size_t clashes);

  // Deadlock.cpp
  bool isStuck(unsigned trace) const;
  Match::Endpoint findBlocker(Site site, Terms &guards);
  const Match &matchAt(Match::Endpoint endpoint) const;
  llvm::SmallVector<unsigned> findAbsentTraces(Match::Endpoint endpoint) const;
  Match::Endpoint findLatePartner(Match::Endpoint endpoint);
  bool finishesIfSendsAreBuffered();
  void explainDeadlock(unsigned trace);
  void explainAbsence(Match::Endpoint endpoint, unsigned absent);
  void explainCycle(llvm::ArrayRef<Match::Endpoint> cycle, const Terms &guards);
  std::string who(unsigned trace) const;
  mlir::Operation *opAt(Match::Endpoint endpoint) const;
  std::string what(Match::Endpoint endpoint) const;

  const ModuleInfo &moduleInfo;
  const Matching &matching;
  SimulationOptions options;
  Observations *observations;
  std::vector<Batch> batches;
  std::vector<MatchState> matchStates;
  /// Both are empty without launches.
  llvm::IntEqClasses tiedSetOf;
  std::vector<TiedMatches> tiedSets;
  /// For each trace, the action that it runs next.
  std::vector<unsigned> nextActions;
  std::deque<Site> newlyActive;
  /// The first unproven match that was passed over.
  std::optional<Finding> firstUnproven;
  std::vector<Finding> faults;
  /// For each fault, the two ops that disagree, or the waits.
  std::vector<llvm::SmallVector<Match::Endpoint, 2>> culprits;
  llvm::DenseSet<mlir::Operation *> blamedOps;
  llvm::DenseSet<Channel> blamedChannels;
  /// The traces whose being stuck is accounted for.
  llvm::DenseSet<unsigned> explained;
  std::optional<bool> needsBuffering;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
