// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Partitions each mesh axis into classes of interchangeable coordinates.

#include "dtopt/Dialect/RankSampler.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace dtopt {

void RankSampler::add(const RankSet &set) {
  for (auto [axis, allowed] : llvm::zip(axes, set.allowed)) {
    axis.matters |= !allowed.empty();
    // Each kind splits into those in the set and those outside it.
    llvm::SmallDenseMap<int64_t, int64_t> inside;
    for (int64_t coordinate : allowed) {
      int64_t &kind = axis.kinds[coordinate];
      kind = inside.try_emplace(kind, ++lastKind).first->second;
    }
  }
}

void RankSampler::singleOut(size_t axis, Rank rank) {
  if (!axes[axis].isWhole)
    axes[axis].kinds[mesh.coordinate(rank, axis)] = ++lastKind;
}

void RankSampler::add(const Group &group) {
  if (!group.isListed()) {
    add(group.getFilter());
    for (int64_t axis : group.getAxes())
      axes[axis].matters = true;
    return;
  }
  int64_t listed = 0;
  for (const std::vector<Rank> &instance : group.getLists())
    listed += std::ssize(instance);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    axes[axis].matters = true;
    axes[axis].isWhole |= listed == mesh.worldSize();
    for (const std::vector<Rank> &instance : group.getLists())
      for (Rank rank : instance)
        singleOut(axis, rank);
  }
}

void RankSampler::singleOut(const Group &group, int64_t first, int64_t count) {
  if (group.isListed())
    return;
  Rank member = *group.getFilter().firstShared(mesh, group.getFilter());
  int64_t size = group.size(member);
  if (first < 0 || first >= size)
    return;
  bool isWhole = first == 0 && count >= size;
  for (int64_t axis : group.getAxes()) {
    axes[axis].isWhole |= isWhole;
    for (int64_t done = 0; !isWhole && done < std::min(count, size - first);
         ++done)
      singleOut(axis, group.member(member, first + done));
  }
}

std::vector<int64_t> RankSampler::sampleAxis(size_t index) const {
  const Axis &axis = axes[index];
  auto all = llvm::seq(mesh.axisSize(index));
  if (axis.isWhole)
    return {all.begin(), all.end()};
  if (!axis.matters)
    return {0};
  std::vector<int64_t> candidates;
  for (int64_t coordinate : all) {
    if (!axis.kinds.contains(coordinate))
      candidates.push_back(coordinate);
    if (candidates.size() == 2)
      break;
  }
  llvm::append_range(candidates, llvm::make_first_range(axis.kinds));
  llvm::sort(candidates);
  llvm::DenseMap<int64_t, int> counts;
  std::vector<int64_t> kept;
  for (int64_t coordinate : candidates)
    if (counts[axis.kinds.lookup(coordinate)]++ < 2)
      kept.push_back(coordinate);
  return kept;
}

std::vector<Rank> RankSampler::sample() const {
  std::vector<Rank> ranks = {0};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    std::vector<int64_t> kept = sampleAxis(axis);
    std::vector<Rank> longer;
    longer.reserve(ranks.size() * kept.size());
    for (Rank prefix : ranks)
      for (int64_t coordinate : kept)
        longer.push_back(prefix + coordinate * mesh.stride(axis));
    ranks = std::move(longer);
  }
  return ranks;
}

} // namespace dtopt
