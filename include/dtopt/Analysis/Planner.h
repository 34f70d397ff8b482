// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Chooses who owns each layer of a matrix rule, and how it is iterated.

#ifndef DTOPT_ANALYSIS_PLANNER_H
#define DTOPT_ANALYSIS_PLANNER_H

#include "dtopt/Analysis/Choices.h"
#include "dtopt/Analysis/CostModel.h"

namespace dtopt {

struct PlannerOptions {
  using Form = IterationForm;

  Form form = Form::Auto;
  /// Whether several ranks may iterate one matrix between them.
  bool cutsMatrices = true;
  /// For each rank, in bytes.
  std::optional<double> memoryCap;

  /// Those that are not the default, or null: the module's `dtopt.planner`.
  mlir::DictionaryAttr record(mlir::MLIRContext *context) const;
  static PlannerOptions recordedOn(mlir::Operation *module);
};

struct Placement {
  MatrixPlan matrix;
  /// For each layer, the first of the `shard` positions that own it.
  std::vector<int64_t> owners;
};

/// By the parameter's index. Those without a matrix rule have no owners.
using Assignment = std::vector<Placement>;

/// The classic ZeRO-1 partition: in each color, whole parameters by their
/// elements.
Assignment assignBySize(const CostModel &costs, const PlannerOptions &options);
/// In each color, whole layers by their work.
Assignment assignLargestFirst(const CostModel &costs,
                              const PlannerOptions &options);
/// Unless the cap forbids it, no rank has more work than under either of those.
/// If it finds nothing within the cap, it gives what comes nearest.
Assignment assignByCost(const CostModel &costs, const PlannerOptions &options);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_PLANNER_H
