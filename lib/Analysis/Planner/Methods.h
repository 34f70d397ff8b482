// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ways in which a parameter's layers can be iterated, and what each needs.

#ifndef DTOPT_LIB_ANALYSIS_PLANNER_METHODS_H
#define DTOPT_LIB_ANALYSIS_PLANNER_METHODS_H

#include "Packing.h"
#include "dtopt/Analysis/Planner.h"

#include <deque>

namespace dtopt::planner {

/// Beyond this many owners, little but the work that each repeats is left.
constexpr int64_t kMaxCut = 16;
/// Each co-owner that shares in a round adds a whole matrix to every rank's
/// scratch, and beyond this many the all-gather takes most of the time.
constexpr int64_t kMaxSpread = 16;

struct Method {
  MatrixPlan matrix;
  /// Of each owner, for one layer.
  Need need;
};

/// Parameters that cost the same.
struct Kind {
  /// The best for each number of owners, from one up.
  std::vector<Method> methods;
  /// The least work on a layer that any method has: of all its owners together,
  /// and of each.
  double leastWork, leastShare;
};

class Methods {
public:
  /// The best method is the one with the least of `measure`.
  Methods(const CostModel &costs, const PlannerOptions &options,
          Measure measure = Measure::Time);

  /// Null without a matrix rule.
  const Kind *kindOf(const ParamInfo &param) const {
    return kindsByParam[param.index];
  }
  /// Each layer whole, at position 0.
  Assignment startAssignment() const;

  const CostModel &costs;
  const Measure measure;

private:
  Kind describe(const ParamInfo &param, int64_t layers) const;
  Need needOf(const ParamInfo &param, const MatrixPlan &matrix,
              int64_t layers) const;
  llvm::SmallVector<int64_t> findCuts(const Cohort &cohort) const;
  /// With one owner, and no runs yet.
  llvm::SmallVector<MatrixPlan> findRoutes(const ParamInfo &param) const;

  PlannerOptions options;
  llvm::DenseSet<const ColorInfo *> colorsWithSlices;
  std::deque<Kind> kinds;
  std::vector<const Kind *> kindsByParam;
};

} // namespace dtopt::planner

#endif // DTOPT_LIB_ANALYSIS_PLANNER_METHODS_H
