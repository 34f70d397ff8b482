// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Groups ranks by what they wait for, and keeps the text short on large jobs.

#include "StragglerReport.h"

#include <algorithm>
#include <vector>

namespace dtopt::runtime {

constexpr size_t kMaxRuns = 8, kMaxOperations = 3;

std::string formatRanks(std::span<const int64_t> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  size_t first = 0;
  for (size_t runs = 0; first < ranks.size() && runs < kMaxRuns; ++runs) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1)
      ++last;
    text += (runs == 0 ? "" : ", ") + std::to_string(ranks[first]);
    if (last > first)
      text += "-" + std::to_string(ranks[last]);
    first = last + 1;
  }
  if (first < ranks.size())
    text += " and " + std::to_string(ranks.size() - first) + " more";
  return text;
}

std::string formatStragglerReport(const Statuses &statuses, int64_t worldSize,
                                  const std::string &operation) {
  std::vector<int64_t> missing;
  std::map<std::string, std::vector<int64_t>> elsewhere;
  for (int64_t rank = 0; rank < worldSize; ++rank)
    if (auto status = statuses.find(rank); status == statuses.end())
      missing.push_back(rank);
    else if (status->second != operation)
      elsewhere[status->second].push_back(rank);

  std::string text;
  if (!missing.empty())
    text = "; " + formatRanks(missing) +
           (missing.size() == 1 ? " is missing" : " are missing");
  // The odd ones out are the likelier cause.
  std::vector<std::pair<std::string, std::vector<int64_t>>> waits(
      elsewhere.begin(), elsewhere.end());
  std::ranges::sort(waits, {}, [](const auto &wait) {
    return std::pair(wait.second.size(), wait.second.front());
  });
  waits.resize(std::min(waits.size(), kMaxOperations));
  for (const auto &[other, ranks] : waits)
    text += "; " + formatRanks(ranks) +
            (ranks.size() == 1 ? " waits at " : " wait at ") + other;
  return text;
}

} // namespace dtopt::runtime
