// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Moves whole matrices between equal ZeRO-1 shards and their owners.

#ifndef DTOPT_LIB_RUNTIME_CORE_ALLTOALL_H
#define DTOPT_LIB_RUNTIME_CORE_ALLTOALL_H

#include "Network.h"

#include <set>

namespace dtopt::runtime {

class Bucket;

/// The messages between some buckets' equal shards and the owners of their
/// layers; see dtsched.all_to_all_v.
class AllToAll {
public:
  /// `group` has the members of the buckets' `shard`, and no other messages.
  AllToAll(Network &network, void *group) : network(network), group(group) {}

  /// Call it after Bucket::bind. `segments` are the owners' ranges of the
  /// buffers, and each equal shard has `each` elements.
  void add(Bucket &bucket, std::span<const dtopt_segment> segments,
           int64_t each);
  /// Each bucket calls these, and only one of the calls sends anything.
  Network::Request sendGradients(Bucket &bucket);
  Network::Request sendParams();

  /// The bucket whose gradients' request holds the last exchange, if any.
  Bucket *getSender() const { return sender; }
  bool hasYetToSend(const Bucket &bucket) const {
    return reduced.contains(&bucket);
  }
  /// For gradients that have been zeroed.
  void withdraw(const Bucket &bucket) { reduced.erase(&bucket); }

private:
  Network::Request start(const std::vector<dtopt_transfer> &messages);

  Network &network;
  void *group;
  size_t bucketCount = 0, paramCalls = 0;
  std::vector<dtopt_transfer> gradients, params;
  std::set<const Bucket *> reduced;
  Bucket *sender = nullptr;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_ALLTOALL_H
