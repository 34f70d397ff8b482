// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Looks up which of many rank sets contain a rank.

#ifndef DTOPT_ANALYSIS_RANKSETINDEX_H
#define DTOPT_ANALYSIS_RANKSETINDEX_H

#include "dtopt/Support/Topology.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace dtopt {

/// Finds the sets that a rank is in without trying them all. Experts on
/// pipeline stages have a thousand sets of holders.
class RankSetIndex {
public:
  explicit RankSetIndex(const Mesh &mesh) : mesh(mesh) {}

  /// Sets are numbered in the order of these calls.
  void add(const RankSet &set);
  void forEachWith(Rank rank, llvm::function_ref<void(size_t)> visit) const;

private:
  const Mesh &mesh;
  std::vector<const RankSet *> sets;
  /// Each set is listed under the axis that narrows it most.
  llvm::DenseMap<std::pair<size_t, int64_t>, std::vector<size_t>> byCoordinate;
  std::vector<size_t> ofAllRanks;
};

} // namespace dtopt

#endif // DTOPT_ANALYSIS_RANKSETINDEX_H
