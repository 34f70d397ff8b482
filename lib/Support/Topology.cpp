// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts between ranks, mesh coordinates and positions in a group.

#include "dtopt/Support/Topology.h"

#include <algorithm>
#include <utility>

namespace dtopt {

Mesh::Mesh(std::vector<int64_t> axisSizes)
    : sizes(std::move(axisSizes)), strides(sizes.size()) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = world;
    world *= sizes[axis];
  }
}

static bool allows(const std::vector<int64_t> &allowed, int64_t coordinate) {
  return allowed.empty() || std::ranges::binary_search(allowed, coordinate);
}

RankSet RankSet::all(const Mesh &mesh) {
  return {std::vector<std::vector<int64_t>>(mesh.axisCount())};
}

bool RankSet::contains(const Mesh &mesh, Rank rank) const {
  for (size_t axis = 0; axis < allowed.size(); ++axis)
    if (!allowed[axis].empty() &&
        !allows(allowed[axis], mesh.coordinate(rank, axis)))
      return false;
  return true;
}

std::optional<Rank> RankSet::firstShared(const Mesh &mesh,
                                         const RankSet &other) const {
  Rank rank = 0;
  for (size_t axis = 0; axis < allowed.size(); ++axis) {
    const auto &mine = allowed[axis], &theirs = other.allowed[axis];
    const auto &candidates = mine.empty() ? theirs : mine;
    if (candidates.empty())
      continue;
    auto shared = std::ranges::find_if(
        candidates, [&](int64_t at) { return allows(theirs, at); });
    if (shared == candidates.end())
      return std::nullopt;
    rank += *shared * mesh.stride(axis);
  }
  return rank;
}

Group Group::alongAxes(Mesh mesh, std::vector<int64_t> axes, RankSet filter) {
  Group group;
  group.mesh = std::move(mesh);
  group.axes = std::move(axes);
  group.filter = std::move(filter);
  return group;
}

Group Group::fromLists(std::vector<std::vector<Rank>> instances) {
  Group group;
  group.instances = std::move(instances);
  for (size_t instance = 0; instance < group.instances.size(); ++instance) {
    int64_t position = 0;
    for (Rank rank : group.instances[instance])
      group.places[rank] = {instance, position++};
  }
  return group;
}

int64_t Group::keptAlong(int64_t axis) const {
  const auto &kept = filter.allowed[axis];
  return kept.empty() ? mesh.axisSize(axis) : std::ssize(kept);
}

std::optional<int64_t> Group::position(Rank rank) const {
  if (isListed()) {
    auto place = places.find(rank);
    if (place == places.end())
      return std::nullopt;
    return place->second.position;
  }
  if (!filter.contains(mesh, rank))
    return std::nullopt;
  int64_t position = 0;
  for (int64_t axis : axes) {
    const auto &kept = filter.allowed[axis];
    int64_t digit = mesh.coordinate(rank, axis);
    if (!kept.empty())
      digit = std::ranges::lower_bound(kept, digit) - kept.begin();
    position = position * keptAlong(axis) + digit;
  }
  return position;
}

std::optional<int64_t> Group::commonSize() const {
  if (!isListed())
    return size(0);
  for (const auto &instance : instances)
    if (instance.size() != instances.front().size())
      return std::nullopt;
  return std::ssize(instances.front());
}

int64_t Group::size(Rank rank) const {
  if (isListed())
    return std::ssize(instances[places.at(rank).instance]);
  int64_t size = 1;
  for (int64_t axis : axes)
    size *= keptAlong(axis);
  return size;
}

Rank Group::member(Rank rank, int64_t position) const {
  if (isListed())
    return instances[places.at(rank).instance][position];
  for (size_t index = axes.size(); index-- > 0;) {
    int64_t axis = axes[index];
    const auto &kept = filter.allowed[axis];
    int64_t digit = position % keptAlong(axis);
    position /= keptAlong(axis);
    int64_t coordinate = kept.empty() ? digit : kept[digit];
    rank += (coordinate - mesh.coordinate(rank, axis)) * mesh.stride(axis);
  }
  return rank;
}

std::vector<Rank> Group::members(Rank rank) const {
  std::vector<Rank> ranks(size(rank));
  for (int64_t position = 0; position < std::ssize(ranks); ++position)
    ranks[position] = member(rank, position);
  return ranks;
}

std::vector<Rank> coOwners(const Group &sync, const Group &shard, Rank rank) {
  std::vector<Rank> ranks = sync.members(rank);
  std::erase_if(ranks, [&](Rank replica) {
    return shard.position(replica) != shard.position(rank);
  });
  return ranks;
}

} // namespace dtopt
