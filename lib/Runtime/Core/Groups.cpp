// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates the groups in one order on all ranks, since creation is collective.

#include "Groups.h"

#include <algorithm>
#include <numeric>

namespace dtopt::runtime {

void Groups::connect() {
  Rank rank = communicator.rank;

  for (const auto &record :
       manifest.read<dtopt_group_record>(manifest.header.groups)) {
    const Group &layout = layouts.emplace_back(
        record.instances.count > 0
            ? Group::fromLists(manifest.lists(record.instances))
            : Group::alongAxes(manifest.mesh,
                               manifest.read<int64_t>(record.axes),
                               {manifest.lists(record.filter)}));
    Instance &own = instances.emplace_back(
        Instance{{.position = -1}, manifest.text(record.name)});
    if (std::optional<int64_t> position = layout.position(rank))
      own = {{*position, layout.size(rank),
              record.uses != 0
                  ? network.createGroup(own.name, layout.members(rank),
                                        record.uses)
                  : nullptr},
             own.name,
             layout.leader(rank),
             std::ssize(instances) - 1};
  }

  for (const auto &bucket :
       manifest.read<dtopt_bucket_record>(manifest.header.buckets)) {
    const Group &sync = layouts[bucket.sync_group];
    auto [entry, isNew] =
        coOwnersByGroups.try_emplace({bucket.sync_group, bucket.shard_group});
    if (!isNew || !sync.contains(rank))
      continue;
    std::vector<Rank> members =
        dtopt::coOwners(sync, layouts[bucket.shard_group], rank);
    std::string name = std::string("the co-owners in ") +
                       instances[bucket.sync_group].name + " of shards in " +
                       instances[bucket.shard_group].name;
    entry->second = {
        {std::ranges::find(members, rank) - members.begin(),
         std::ssize(members),
         members.size() > 1
             ? network.createGroup(name, members, DTOPT_FOR_COLLECTIVES)
             : nullptr},
        "co-owners",
        members.front(),
        std::ssize(instances) + std::ssize(coOwnersByGroups)};
  }
  connectAllToAlls();
  connectTeams();
  connectPartners();
}

const Instance *Groups::among(const Instance &all,
                              std::vector<int64_t> positions,
                              const std::function<Rank(int64_t)> &rankAt,
                              int64_t user) {
  if (std::ssize(positions) == all.size)
    return &all;
  auto [entry, isNew] = subgroups.try_emplace({&all, positions});
  if (!isNew)
    return &entry->second;
  std::string name = std::to_string(positions.size()) + " of " + all.name +
                     " from position " + std::to_string(positions.front());
  int64_t own = std::ranges::find(positions, all.position) - positions.begin();
  std::vector<Rank> members(positions.size());
  std::ranges::transform(positions, members.begin(), rankAt);
  entry->second = {
      {own, std::ssize(members),
       members.size() > 1
           ? network.createGroup(name, members, DTOPT_FOR_COLLECTIVES)
           : nullptr},
      all.name,
      members.front(),
      user};
  return &entry->second;
}

/// In the order of the parameters, which is one for all ranks.
void Groups::connectPartners() {
  Rank rank = communicator.rank;
  auto buckets = manifest.read<dtopt_bucket_record>(manifest.header.buckets);
  for (int64_t next = 0; const auto &param : manifest.read<dtopt_param_record>(
                             manifest.header.params)) {
    int64_t index = next++;
    const dtopt_bucket_record &bucket = buckets[param.bucket];
    if (param.layout == DTOPT_NONE || !manifest.includes(bucket.holders, rank))
      continue;
    Partners &own = partners[index];
    if (bucket.slice_group != DTOPT_NONE)
      own.slices = &instance(bucket.slice_group);
    if (Sharding sharding = manifest.shardingOf(param);
        param.is_stack != 0 && sharding.cutsDimension(0))
      own.slices = among(
          *own.slices, sharding.peersAlong(0, own.slices->position),
          [&](int64_t at) {
            return layouts[bucket.slice_group].member(rank, at);
          },
          index);
    std::vector<int64_t> positions(manifest.layouts[param.layout].spread);
    const Instance &all = coOwners(bucket);
    std::iota(positions.begin(), positions.end(),
              all.position - all.position % std::ssize(positions));
    std::vector<Rank> ranks;
    auto rankAt = [&](int64_t at) {
      if (ranks.empty())
        ranks = dtopt::coOwners(layouts[bucket.sync_group],
                                layouts[bucket.shard_group], rank);
      return ranks[at];
    };
    own.spread = among(all, std::move(positions), rankAt, index);
  }
}

void Groups::connectAllToAlls() {
  for (const auto &bucket :
       manifest.read<dtopt_bucket_record>(manifest.header.buckets))
    if (int64_t group = bucket.shard_group;
        bucket.all_to_all != DTOPT_NONE && !allToAllGroups.contains(group) &&
        manifest.includes(bucket.holders, communicator.rank))
      allToAllGroups[group] = network.createGroup(
          std::string("the all-to-all of ") + instances[group].name,
          members(group), DTOPT_FOR_MESSAGES);
}

void Groups::connectTeams() {
  Rank rank = communicator.rank;
  auto buckets = manifest.read<dtopt_bucket_record>(manifest.header.buckets);
  for (const auto &param :
       manifest.read<dtopt_param_record>(manifest.header.params)) {
    const dtopt_bucket_record &bucket = buckets[param.bucket];
    int64_t cut =
        param.layout == DTOPT_NONE ? 1 : manifest.layouts[param.layout].owners;
    if (cut == 1 || !manifest.includes(bucket.holders, rank))
      continue;
    int64_t position = instance(bucket.shard_group).position;
    for (int64_t first : manifest.read<int64_t>(param.owners))
      if (first <= position && position < first + cut)
        teams.try_emplace({bucket.shard_group, first, cut});
  }
  for (auto &[key, team] : teams) {
    auto [group, first, size] = key;
    std::vector<Rank> members(size);
    for (int64_t member = 0; member < size; ++member)
      members[member] = layouts[group].member(rank, first + member);
    team.position = instances[group].position - first;
    team.size = size;
    team.handle = network.createGroup(
        "the " + std::to_string(size) + " owners of a matrix from position " +
            std::to_string(first) + " of " + instances[group].name,
        members, DTOPT_FOR_COLLECTIVES);
  }
}

void *Groups::connectWorld() {
  auto records = manifest.read<dtopt_group_record>(manifest.header.groups);
  if ((records.front().uses & DTOPT_FOR_COLLECTIVES) != 0)
    return world().handle;
  if (!worldHandle)
    worldHandle = network.createGroup(
        world().name, layouts.front().members(communicator.rank),
        DTOPT_FOR_COLLECTIVES);
  return worldHandle;
}

std::pair<int64_t, int64_t>
Groups::numberInstances(const dtopt_bucket_record &bucket, bool joined) const {
  const Group &sync = layouts[bucket.sync_group];
  auto [entry, isNew] = leadersByGroup.try_emplace(bucket.sync_group);
  for (Rank rank = 0; isNew && rank < communicator.world_size; ++rank)
    if (sync.position(rank) == 0)
      entry->second.push_back(rank);
  RankSet holders{manifest.lists(bucket.holders)};
  const Group *shards =
      joined && bucket.is_sharded != 0 ? &layouts[bucket.slice_group] : nullptr;
  Rank rank = communicator.rank, first = -1;
  if (holders.contains(manifest.mesh, rank))
    first = sync.leader(shards ? shards->leader(rank) : rank);
  int64_t own = -1, count = 0;
  for (Rank leader : entry->second)
    if (holders.contains(manifest.mesh, leader) &&
        (!shards || shards->position(leader) == 0)) {
      own = leader == first ? count : own;
      ++count;
    }
  return {own, count};
}

const Instance &Groups::instance(int64_t group) const {
  const Instance &own = instances.at(group);
  if (own.position < 0)
    fail("[not-a-member] this rank is not in ", own.name);
  return own;
}

} // namespace dtopt::runtime
