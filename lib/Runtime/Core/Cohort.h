// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The step counters and the gradient scale that a cohort's buckets share.

#ifndef DTOPT_LIB_RUNTIME_CORE_COHORT_H
#define DTOPT_LIB_RUNTIME_CORE_COHORT_H

#include "Tunings.h"

#include <map>
#include <utility>

namespace dtopt::runtime {

/// The factor and the step counters of buckets that always act together.
/// Parameters of one tuning that have taken the same steps share a counter.
class Cohort {
public:
  Cohort(const Memory &memory, int64_t counterSize, const Rule &rule,
         const Tunings &tunings);

  void add(int64_t param) { numberByParam[param] = 0; }
  size_t numberOf(int64_t param) const { return numberByParam.at(param); }
  double *counter(size_t number) const {
    return static_cast<double *>(counters[number].memory.get());
  }
  bool isSkipped(size_t number) const { return counters[number].isSkipped; }
  /// The counters that are not skipped, as dtopt_rt_counters gives them.
  const dtopt_list *listRunning();
  /// Points the bucket at the settings and the rate's factor of one of those.
  void choose(const dtopt_batch &one, dtopt_bucket &bucket) const;
  /// Whether a bucket is the cohort's first to reach `phase`. Each bucket
  /// counts its own phases.
  bool enterPhase(int64_t phase) {
    return std::exchange(lastPhase, phase) != phase;
  }

  // These take an item for each of the module's parameters.
  /// Returns whether any parameter has moved to another counter.
  bool skipUnused(const uint8_t *unused);
  void clearSkips();
  void readSteps(int64_t *counts) const;
  /// It also follows a change of the parameters' tunings, and gives whether any
  /// has changed its counter.
  bool writeSteps(const int64_t *counts);

  const Buffer factor;

private:
  struct Counter {
    Buffer memory;
    int64_t tuning;
    bool isSkipped = false;
  };

  size_t addCounter(int64_t tuning, int64_t steps);
  /// Fails if some parameters can no longer share their counter.
  bool writeStepsInPlace(const int64_t *counts);
  int64_t stepsOf(size_t number) const;

  const Memory &memory;
  const int64_t counterSize;
  const Rule &rule;
  const Tunings &tunings;
  std::vector<Counter> counters;
  std::map<int64_t, size_t> numberByParam;
  std::vector<dtopt_batch> running;
  std::vector<int64_t> runningTunings;
  dtopt_list listed = {};
  int64_t lastPhase = 0;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_COHORT_H
