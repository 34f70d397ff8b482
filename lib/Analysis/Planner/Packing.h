// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Spreads jobs over positions that may be loaded already. It knows nothing of
// matrices or meshes.

#ifndef DTOPT_LIB_ANALYSIS_PLANNER_PACKING_H
#define DTOPT_LIB_ANALYSIS_PLANNER_PACKING_H

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace dtopt::planner {

enum class Measure : uint8_t { Time, Memory };

struct Need {
  double seconds = 0, work = 0;
  /// Bytes. Jobs run one at a time, so they reuse the scratch.
  double state = 0, scratch = 0;

  double memory() const { return state + scratch; }
  double level(Measure measure) const {
    return measure == Measure::Time ? seconds : memory();
  }
  Need operator+(const Need &other) const {
    return {seconds + other.seconds, work + other.work, state + other.state,
            std::max(scratch, other.scratch)};
  }
  /// Makes each part at least that of `other`.
  void cover(const Need &other) {
    *this = {std::max(seconds, other.seconds), std::max(work, other.work),
             std::max(state, other.state), std::max(scratch, other.scratch)};
  }
};

struct Job {
  /// On each of its positions.
  Need need;
  /// How many consecutive positions it takes.
  int64_t width = 1;
};

struct Packed {
  /// The first position of each job.
  std::vector<int64_t> positions;
  /// The most bytes over the cap, and the most time, of any position.
  double excess = 0, seconds = 0;
};

/// Jobs wider than one get positions that no other wide job has. If there are
/// too few, the excess is infinite.
Packed pack(std::span<const Need> loads, std::span<const Job> jobs, double cap);

/// Gives each job, heaviest first, to the position with the least so far. Ties
/// go to the earlier job and the lower position.
std::vector<int64_t> packGreedily(std::span<const double> weights,
                                  int64_t positions);

} // namespace dtopt::planner

#endif // DTOPT_LIB_ANALYSIS_PLANNER_PACKING_H
