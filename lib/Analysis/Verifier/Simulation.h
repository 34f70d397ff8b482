// Plays the traces against each other, by the rules of the queue model.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H

#include "Matching.h"

#include <deque>

namespace dtopt {

enum class Queues : uint8_t { PerGroup, OnePerRank };

class Simulation {
public:
  Simulation(const Model &model, const Matching &matching, Queues queues);

  /// Gives the first disagreement, or else the deadlock, if there is one.
  std::optional<Finding> run();

private:
  struct Batch {
    /// Earlier batches of the rank that share a queue with it, and later ones.
    llvm::SmallVector<unsigned, 1> ahead, behind;
    /// Unfinished batches ahead of it, plus one until the rank starts it.
    unsigned obstacles = 1;
    unsigned openMessages = 0;
    bool isFinished = false;
  };
  /// What a meeting's newcomers are compared with.
  struct Attendance {
    size_t count = 0;
    Meeting::Seat first = {};
  };

  // Simulation.cpp
  Batch &batch(Site site) { return batches[matching.indexOf(site)]; }
  void orderQueues(unsigned trace, Queues queues);
  void advance(unsigned trace);
  void removeObstacle(Site site);
  void finish(Site site);
  std::optional<Finding> activate(Site site);
  std::optional<Finding> compare(Attendance &attendance, Meeting::Seat seat);

  // Deadlock.cpp
  bool isStuck(unsigned trace) const;
  Meeting::Seat findBlocker(Site site, Terms &guards);
  std::optional<unsigned> findAbsentTrace(Meeting::Seat seat) const;
  std::optional<Finding> explainDeadlock(unsigned trace);

  const Model &model;
  const Matching &matching;
  std::vector<Batch> batches;
  std::vector<Attendance> attendances;
  /// For each trace, the action that it runs next.
  std::vector<unsigned> nextActions;
  std::deque<Site> newlyActive;
  /// The first unproven meeting that was passed over.
  std::optional<Finding> doubt;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_SIMULATION_H
