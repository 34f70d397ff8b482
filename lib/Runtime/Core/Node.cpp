// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the ranks that can map each other's buckets, and makes their groups.

#include "Node.h"

#include <algorithm>

namespace dtopt::runtime {

constexpr int64_t kKeyWords = sizeof(dtopt_memory_key) / sizeof(int64_t);

static bool canShare(const Backend &backend, const Manifest &manifest) {
  return manifest.header.shares_memory != 0 &&
         manifest.header.devices.count > 1 &&
         backend.device.shared_replaces == backend.device.allocate &&
         backend.communicator.allows_shared_memory != 0;
}

static Buffer adopt(const dtopt_device &device, void *memory, size_t bytes) {
  return {memory, [&device, bytes](void *shared) {
            device.release_shared(device.self, shared, bytes);
          }};
}

/// In the job's memory, which outlasts a transfer that cannot be ended.
static std::vector<dtopt_memory_key> gatherKeys(Backend &backend,
                                                const Instance &shard,
                                                const dtopt_memory_key &key) {
  std::vector<dtopt_memory_key> keys(shard.size);
  int64_t bytes = shard.size * int64_t{sizeof(key)};
  Buffer own = backend.memory.lease(sizeof(key));
  Buffer all = backend.memory.lease(bytes);
  backend.memory.copyFromHost(own.get(), &key, sizeof(key));
  backend.network.run({.kind = DTOPT_ALL_GATHER,
                       .group = shard.handle,
                       .type = DTOPT_I64,
                       .count = kKeyWords,
                       .input = own.get(),
                       .output = all.get()});
  backend.memory.copyToHost(keys.data(), all.get(), bytes);
  return keys;
}

/// The positions on each node, or none if sharing would not work or not help.
static std::vector<std::vector<int64_t>>
findNodes(const std::vector<dtopt_memory_key> &keys,
          const std::vector<Rank> &ranks, int64_t ranksPerNode) {
  std::map<std::pair<int64_t, int64_t>, size_t> numbers;
  std::vector<std::vector<int64_t>> nodes;
  for (int64_t position = 0; position < std::ssize(keys); ++position) {
    if (keys[position].machine == 0)
      return {};
    auto [number, isNew] = numbers.try_emplace(
        {keys[position].machine, ranks[position] / ranksPerNode}, nodes.size());
    (isNew ? nodes.emplace_back() : nodes[number->second]).push_back(position);
  }
  for (const std::vector<int64_t> &node : nodes)
    if (node.size() == 1 || node.size() != nodes.front().size())
      return {};
  return nodes;
}

/// In the order in which messages would bring their gradients.
bool Node::mapNeighbours(const std::vector<dtopt_memory_key> &keys,
                         const std::vector<int64_t> &positions, int64_t place,
                         int64_t bytes) {
  const dtopt_device &device = backend.device;
  int64_t count = std::ssize(positions);
  for (int64_t behind = 1; behind < count; ++behind) {
    void *theirs = nullptr;
    if (device.map_shared(device.self,
                          &keys[positions[(place + count - behind) % count]],
                          bytes, &theirs))
      return false;
    mapped.push_back(adopt(device, theirs, bytes));
    toNeighbours.push_back(reinterpret_cast<intptr_t>(theirs) -
                           reinterpret_cast<intptr_t>(own.get()));
  }
  return true;
}

std::unique_ptr<Node> Node::connect(Backend &backend, const Manifest &manifest,
                                    Groups &groups, int64_t shardGroup,
                                    int64_t bytes) {
  const Instance &shard = groups.instance(shardGroup);
  if (shard.size == 1 || bytes == 0 || !canShare(backend, manifest))
    return nullptr;
  std::unique_ptr<Node> node(new Node(backend));
  dtopt_memory_key key{};
  const dtopt_device &device = backend.device;
  if (void *memory = nullptr;
      device.allocate_shared(device.self, bytes, &memory, &key))
    key = {};
  else
    node->own = adopt(device, memory, bytes);

  std::vector<dtopt_memory_key> keys = gatherKeys(backend, shard, key);
  std::vector<Rank> ranks = groups.members(shardGroup);
  auto nodes = findNodes(keys, ranks, manifest.header.devices.count);
  if (nodes.empty())
    return nullptr;
  auto home = std::ranges::find_if(nodes, [&](const auto &positions) {
    return std::ranges::binary_search(positions, shard.position);
  });
  int64_t place = std::ranges::find(*home, shard.position) - home->begin();
  std::vector<int32_t> works = {node->mapNeighbours(keys, *home, place, bytes)};
  backend.allReduceMin(shard.handle, works);
  if (works.front() == 0)
    return nullptr;

  std::vector<Rank> neighbours, column;
  for (int64_t position : *home)
    neighbours.push_back(ranks[position]);
  node->inColumn.resize(shard.size, -1);
  for (const std::vector<int64_t> &other : nodes) {
    node->inColumn[other[place]] = std::ssize(column);
    column.push_back(ranks[other[place]]);
  }
  auto createGroup = [&](const char *part, const std::vector<Rank> &members) {
    return backend.network.createGroup(std::string(part) + shard.name, members,
                                       DTOPT_FOR_COLLECTIVES);
  };
  bool isOneNode = nodes.size() == 1;
  node->group = {place, std::ssize(neighbours),
                 isOneNode ? shard.handle
                           : createGroup("one node of ", neighbours)};
  // Summing among co-owners takes a group even where there is nobody else.
  node->column = {home - nodes.begin(), std::ssize(column),
                  createGroup("one rank for each node of ", column)};
  return node;
}

} // namespace dtopt::runtime
