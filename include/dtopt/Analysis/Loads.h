// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The time, traffic and memory that one step costs each rank under a plan.

#ifndef DTOPT_ANALYSIS_LOADS_H
#define DTOPT_ANALYSIS_LOADS_H

#include "dtopt/Analysis/Plan.h"
#include "dtopt/Analysis/Planner.h"
#include "dtopt/Analysis/RankSetIndex.h"

namespace dtopt {

/// Bytes on one rank.
struct Footprint {
  int64_t parameters = 0, gradients = 0, state = 0, scratch = 0;
  /// For the terms of an exact sum, which runs beside the users of `scratch`.
  int64_t terms = 0;

  int64_t total() const {
    return parameters + gradients + state + scratch + terms;
  }
  auto operator<=>(const Footprint &) const = default;
};

struct Load {
  Cost cost;
  Footprint memory;

  Load &operator+=(const Load &other);
};

/// The owners that `plan` has.
Assignment assignmentOf(const ModuleInfo &moduleInfo, const Plan &plan);

class Loads {
public:
  Loads(const CostModel &costs, const Plan &plan, const Assignment &assignment);

  Load of(Rank rank) const;

private:
  /// What the holders of some buckets need: all of them, and the owners on top.
  struct Share {
    Load common;
    llvm::DenseMap<int64_t, Load> byPosition;
  };

  void addOwners(const Bucket &bucket, const Assignment &assignment,
                 Share &share) const;

  const CostModel &costs;
  llvm::MapVector<std::pair<const RankSet *, const GroupInfo *>, Share> shares;
  RankSetIndex holders;
};

/// For each figure, a lower bound on its largest value over the ranks, whatever
/// the owners and methods.
Load findLowerBound(const CostModel &costs, const Plan &plan);

/// Fails, with a diagnostic, if a rank needs more than the module's cap.
mlir::LogicalResult verifyMemoryCap(const ModuleInfo &moduleInfo);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_LOADS_H
