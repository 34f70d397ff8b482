// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Shared memory among the ranks of one machine, in place of messages.

#ifndef DTOPT_LIB_RUNTIME_CORE_NODE_H
#define DTOPT_LIB_RUNTIME_CORE_NODE_H

#include "Groups.h"

namespace dtopt::runtime {

/// The members of a `shard` instance that are on this rank's machine, and have
/// mapped each other's parameters and gradients.
///
/// All nodes of an instance have equally many. Those with one place in their
/// nodes form a *column*, which exchanges messages for what its members own.
class Node {
public:
  /// All members of the instance call this together. It gives null on all of
  /// them if they cannot share `bytes` each.
  static std::unique_ptr<Node> connect(Backend &backend,
                                       const Manifest &manifest, Groups &groups,
                                       int64_t shardGroup, int64_t bytes);

  void *memory() const { return own.get(); }

  /// From this rank's memory to each neighbour's, in bytes.
  std::vector<int64_t> toNeighbours;
  /// Its members, and this rank's column, which is itself alone if there is one
  /// node.
  dtopt_group group = {}, column = {};
  /// For each position of `shard`, its position in the column, or -1.
  std::vector<int64_t> inColumn;

private:
  explicit Node(Backend &backend) : backend(backend) {}

  bool mapNeighbours(const std::vector<dtopt_memory_key> &keys,
                     const std::vector<int64_t> &positions, int64_t place,
                     int64_t bytes);

  Backend &backend;
  Buffer own;
  std::vector<Buffer> mapped;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_NODE_H
