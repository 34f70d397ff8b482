// Plays the traces against each other, by the rules of the queue model.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H

#include "Agreement.h"
#include "Matching.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "llvm/ADT/IntEqClasses.h"

#include <deque>

namespace dtopt {

enum class Queues : uint8_t { PerGroup, OnePerRank };

struct SimulationRules {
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
             SimulationRules rules, Observations *observations = nullptr);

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
  /// What a meeting's newcomers are compared with.
  struct Attendance {
    size_t count = 0;
    Meeting::Seat first = {};
    /// When its last member came; see Batch.
    unsigned time = 0;
  };

  /// Meetings that are sure to end only once all their members have come.
  struct Knot {
    llvm::SmallVector<unsigned, 2> meetings;
    size_t full = 0;
  };

  // Simulation.cpp
  void tieLaunches();
  Batch &batch(Site site) { return batches[matching.indexOf(site)]; }
  Party partyAt(Meeting::Seat seat) const;
  void orderQueues(unsigned trace);
  void advance(unsigned trace);
  void removeObstacle(Site site);
  void finish(Site site);
  std::optional<Finding> activate(Site site);
  std::optional<Finding> compare(Attendance &attendance, Meeting::Seat seat);

  void noteFull(unsigned meeting);
  void complete(unsigned meeting);
  void observe(unsigned meeting);
  void observeDelays(Site site);
  /// Keeps a fault, unless one that is known may have caused it.
  void keep(Finding finding, llvm::ArrayRef<Meeting::Seat> involved);
  /// Gives a disagreement after which nothing can be trusted.
  std::optional<Finding> play();
  /// The first `clashes` faults are disagreements, and the rest deadlocks.
  void attachEvidence(size_t clashes);

  // Deadlock.cpp
  bool isStuck(unsigned trace) const;
  Meeting::Seat findBlocker(Site site, Terms &guards);
  const Meeting &meetingAt(Meeting::Seat seat) const;
  llvm::SmallVector<unsigned> findAbsentTraces(Meeting::Seat seat) const;
  Meeting::Seat findLatePartner(Meeting::Seat seat);
  bool finishesIfSendsAreBuffered();
  void explainDeadlock(unsigned trace);
  void explainAbsence(Meeting::Seat seat, unsigned absent);
  void explainCycle(llvm::ArrayRef<Meeting::Seat> cycle, const Terms &guards);
  std::string who(unsigned trace) const;
  mlir::Operation *opAt(Meeting::Seat seat) const;
  std::string what(Meeting::Seat seat) const;

  const ModuleInfo &moduleInfo;
  const Matching &matching;
  SimulationRules rules;
  Observations *observations;
  std::vector<Batch> batches;
  std::vector<Attendance> attendances;
  /// Both are empty without launches.
  llvm::IntEqClasses knotOf;
  std::vector<Knot> knots;
  /// For each trace, the action that it runs next.
  std::vector<unsigned> nextActions;
  std::deque<Site> newlyActive;
  /// The first unproven meeting that was passed over.
  std::optional<Finding> doubt;
  std::vector<Finding> faults;
  /// For each fault, the two ops that disagree, or the waits.
  std::vector<llvm::SmallVector<Meeting::Seat, 2>> culprits;
  llvm::DenseSet<mlir::Operation *> blamedOps;
  llvm::DenseSet<Channel> blamedChannels;
  /// The traces whose being stuck is accounted for.
  llvm::DenseSet<unsigned> explained;
  std::optional<bool> needsBuffering;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
