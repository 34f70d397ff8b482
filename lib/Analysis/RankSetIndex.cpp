// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Indexes rank sets by mesh coordinate, so that a lookup tests few of them.

#include "dtopt/Analysis/RankSetIndex.h"

namespace dtopt {

void RankSetIndex::add(const RankSet &set) {
  std::optional<size_t> narrowest;
  for (size_t axis = 0; axis < mesh.axisCount(); ++axis)
    if (!set.allowed[axis].empty() &&
        (!narrowest ||
         set.allowed[axis].size() * mesh.axisSize(*narrowest) <
             set.allowed[*narrowest].size() * mesh.axisSize(axis)))
      narrowest = axis;
  if (narrowest)
    for (int64_t coordinate : set.allowed[*narrowest])
      byCoordinate[{*narrowest, coordinate}].push_back(sets.size());
  else
    ofAllRanks.push_back(sets.size());
  sets.push_back(&set);
}

void RankSetIndex::forEachWith(Rank rank,
                               llvm::function_ref<void(size_t)> visit) const {
  for (size_t number : ofAllRanks)
    visit(number);
  for (size_t axis = 0; axis < mesh.axisCount() && !byCoordinate.empty();
       ++axis)
    if (auto listed = byCoordinate.find({axis, mesh.coordinate(rank, axis)});
        listed != byCoordinate.end())
      for (size_t number : listed->second)
        if (sets[number]->contains(mesh, rank))
          visit(number);
}

} // namespace dtopt
