// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The two greedy partitions that other systems use, which the planner has to
// beat.

#include "Methods.h"

using namespace mlir;

namespace dtopt {

using planner::Methods;

/// `jobsOf(param)` gives the number of its jobs, and the weight of each.
static Assignment assignInEachColor(
    const Methods &methods,
    function_ref<std::pair<int64_t, double>(const ParamInfo &)> jobsOf) {
  struct Jobs {
    std::vector<double> weights;
    std::vector<MutableArrayRef<int64_t>> owners;
  };
  Assignment assignment = methods.startAssignment();
  llvm::MapVector<const ColorInfo *, Jobs> byColor;
  for (const ParamInfo &param : methods.costs.moduleInfo.params) {
    if (!methods.kindOf(param))
      continue;
    auto [count, weight] = jobsOf(param);
    Jobs &jobs = byColor[param.cohort->color];
    MutableArrayRef<int64_t> owners = assignment[param.index].owners;
    for (int64_t job = 0; job < count; ++job) {
      int64_t layers = param.layers / count;
      jobs.weights.push_back(weight);
      jobs.owners.push_back(owners.slice(job * layers, layers));
    }
  }
  for (const auto &[color, jobs] : byColor)
    for (auto [owners, position] :
         llvm::zip(jobs.owners,
                   planner::packGreedily(jobs.weights, color->shardSize)))
      llvm::fill(MutableArrayRef(owners), position);
  return assignment;
}

Assignment assignBySize(const CostModel &costs, const PlannerOptions &options) {
  return assignInEachColor(Methods(costs, options), [](const ParamInfo &param) {
    return std::pair<int64_t, double>(1, param.elements);
  });
}

Assignment assignLargestFirst(const CostModel &costs,
                              const PlannerOptions &options) {
  Methods methods(costs, options);
  return assignInEachColor(methods, [&](const ParamInfo &param) {
    return std::pair(param.layers,
                     methods.kindOf(param)->methods.front().need.work);
  });
}

} // namespace dtopt
