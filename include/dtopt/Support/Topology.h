// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Which ranks make up a group, and in which order. The compiler and the runtime
// share this code, so it does not use LLVM.

#ifndef DTOPT_SUPPORT_TOPOLOGY_H
#define DTOPT_SUPPORT_TOPOLOGY_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace dtopt {

using Rank = int64_t;

/// A grid of ranks, numbered row-major.
class Mesh {
public:
  Mesh() = default;
  explicit Mesh(std::vector<int64_t> axisSizes);

  size_t axisCount() const { return sizes.size(); }
  int64_t axisSize(size_t axis) const { return sizes[axis]; }
  int64_t stride(size_t axis) const { return strides[axis]; }
  int64_t worldSize() const { return world; }
  int64_t coordinate(Rank rank, size_t axis) const {
    return rank / strides[axis] % sizes[axis];
  }

private:
  std::vector<int64_t> sizes, strides;
  int64_t world = 1;
};

/// The ranks whose coordinate on every axis is an allowed one.
struct RankSet {
  /// For each axis, its allowed coordinates in order. An empty list allows all.
  std::vector<std::vector<int64_t>> allowed;

  static RankSet all(const Mesh &mesh);
  bool contains(const Mesh &mesh, Rank rank) const;
  /// The lowest rank that is in both sets.
  std::optional<Rank> firstShared(const Mesh &mesh, const RankSet &other) const;
  bool operator<(const RankSet &other) const { return allowed < other.allowed; }
};

/// Disjoint, ordered sets of ranks: a group's instances. A group along axes
/// takes no more room on a larger mesh.
class Group {
public:
  static Group alongAxes(Mesh mesh, std::vector<int64_t> axes, RankSet filter);
  static Group fromLists(std::vector<std::vector<Rank>> instances);

  /// The place of `rank` in its instance, if it is in one.
  std::optional<int64_t> position(Rank rank) const;
  bool contains(Rank rank) const { return position(rank).has_value(); }
  /// The size that all instances have, if they have one.
  std::optional<int64_t> commonSize() const;

  // These describe the instance of `rank`, which must be a member.
  int64_t size(Rank rank) const;
  Rank member(Rank rank, int64_t position) const;
  Rank leader(Rank rank) const { return member(rank, 0); }
  std::vector<Rank> members(Rank rank) const;

  bool isListed() const { return !instances.empty(); }
  const std::vector<std::vector<Rank>> &getLists() const { return instances; }
  const std::vector<int64_t> &getAxes() const { return axes; }
  const RankSet &getFilter() const { return filter; }

private:
  struct Place {
    size_t instance;
    int64_t position;
  };
  int64_t keptAlong(int64_t axis) const;

  Mesh mesh;
  std::vector<int64_t> axes;
  RankSet filter;
  std::vector<std::vector<Rank>> instances;
  std::unordered_map<Rank, Place> places;
};

/// The replicas of `rank` that own what it owns: those members of its `sync`
/// instance that have its `shard` position.
std::vector<Rank> coOwners(const Group &sync, const Group &shard, Rank rank);

} // namespace dtopt

#endif // DTOPT_SUPPORT_TOPOLOGY_H
