// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// This rank's process groups: the module's own, and those that its plan needs.

#ifndef DTOPT_LIB_RUNTIME_CORE_GROUPS_H
#define DTOPT_LIB_RUNTIME_CORE_GROUPS_H

#include "Backend.h"
#include "Manifest.h"

#include <map>

namespace dtopt::runtime {

/// This rank's instance of a group.
struct Instance : dtopt_group {
  const char *name = "";
  Rank leader = -1;
  /// Its group's place in the order in which all ranks make them.
  int64_t number = -1;
};

class Groups {
public:
  Groups(const Manifest &manifest, Backend &backend)
      : manifest(manifest), communicator(backend.communicator),
        network(backend.network) {}

  void connect();
  /// A handle for collectives of all ranks, which call this together. It is
  /// made now if the module has none.
  void *connectWorld();
  /// Fails if the rank is not a member.
  const Instance &instance(int64_t group) const;
  const Instance &instanceOrNone(int64_t group) const {
    return instances.at(group);
  }
  const Instance &world() const { return instance(0); }
  /// The replicas that own the same parts of a bucket as this rank.
  const Instance &coOwners(const dtopt_bucket_record &bucket) const {
    return coOwnersByGroups.at({bucket.sync_group, bucket.shard_group});
  }

  /// The members of its `shard` again, for the messages of its all-to-all. The
  /// program's own, which may be in flight, must not match those.
  void *allToAllGroup(const dtopt_bucket_record &bucket) const {
    return allToAllGroups.at(bucket.shard_group);
  }

  /// The `size` positions of `group` from `first` on, which own a layer
  /// together with this rank.
  const dtopt_group &team(int64_t group, int64_t first, int64_t size) const {
    return teams.at({group, first, size});
  }

  /// For a held parameter that has layers: the holders of the other slices of
  /// this rank's layers, and the co-owners that divide their rounds with it.
  struct Partners {
    const Instance *slices, *spread;
  };
  const Partners &partnersOf(int64_t param) const { return partners.at(param); }

  /// Of the `sync` instances that hold a bucket: the number of this rank's, or
  /// -1, and their count. Shards go by the first of theirs if they are
  /// `joined`.
  std::pair<int64_t, int64_t> numberInstances(const dtopt_bucket_record &bucket,
                                              bool joined) const;

  /// The ranks of this rank's instance.
  std::vector<Rank> members(int64_t group) const {
    return layouts[group].members(communicator.rank);
  }
  /// In a ring of this rank's instance.
  Rank memberAfter(int64_t group, Rank member) const {
    const Group &layout = layouts[group];
    return layout.member(member, (layout.position(member).value_or(0) + 1) %
                                     layout.size(member));
  }

private:
  void connectAllToAlls();
  void connectTeams();
  void connectPartners();
  /// Some positions of `all`, this rank's among them. `rankAt` gives the rank
  /// at a position, and `user` the number of a group that is new.
  const Instance *among(const Instance &all, std::vector<int64_t> positions,
                        const std::function<Rank(int64_t)> &rankAt,
                        int64_t user);

  const Manifest &manifest;
  const dtopt_communicator &communicator;
  Network &network;
  std::vector<Group> layouts;
  std::vector<Instance> instances;
  /// The leaders of a group's instances, once they have been asked for.
  mutable std::map<int64_t, std::vector<Rank>> leadersByGroup;
  std::map<std::pair<int64_t, int64_t>, Instance> coOwnersByGroups;
  std::map<std::array<int64_t, 3>, dtopt_group> teams;
  std::map<std::pair<const Instance *, std::vector<int64_t>>, Instance>
      subgroups;
  std::map<int64_t, Partners> partners;
  std::map<int64_t, void *> allToAllGroups;
  void *worldHandle = nullptr;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_GROUPS_H
