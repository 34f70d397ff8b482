// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Derives an all-to-all's sends and receives from the buckets' segments.

#include "AllToAll.h"

#include "Bucket.h"

#include <algorithm>

namespace dtopt::runtime {

/// Both ends of a pair list their messages in one order.
void AllToAll::add(Bucket &bucket, std::span<const dtopt_segment> segments,
                   int64_t each) {
  ++bucketCount;
  int64_t own = bucket.groups[DTOPT_SHARD]->position;
  for (const dtopt_segment &segment : segments) {
    bool isOwner = segment.owner == own;
    int64_t end = segment.offset + segment.count;
    int64_t last = isOwner ? (end - 1) / each : own;
    for (int64_t holder = isOwner ? segment.offset / each : own; holder <= last;
         ++holder) {
      int64_t first = std::max(segment.offset, holder * each);
      int64_t count = std::min(end, (holder + 1) * each) - first;
      if (holder == segment.owner || count <= 0)
        continue;
      auto message = [&](bool sends, dtopt_dtype type, void *data) {
        return dtopt_transfer{
            sends ? DTOPT_SEND : DTOPT_RECV,  group, type, DTOPT_SUM,
            isOwner ? holder : segment.owner, count, data, data};
      };
      if (bucket.record.has_host_gradients == 0)
        gradients.push_back(
            message(!isOwner, bucket.gradientType, bucket.gradientAt(first)));
      params.push_back(
          message(isOwner, bucket.paramType, bucket.paramAt(first)));
    }
  }
}

Network::Request AllToAll::start(const std::vector<dtopt_transfer> &messages) {
  return messages.empty() ? Network::Request()
                          : network.start(messages, {}, Network::Pace::Ahead);
}

Network::Request AllToAll::sendGradients(Bucket &bucket) {
  reduced.insert(&bucket);
  if (reduced.size() < bucketCount)
    return {};
  reduced.clear();
  sender = &bucket;
  return start(gradients);
}

Network::Request AllToAll::sendParams() {
  return paramCalls++ % bucketCount == 0 ? start(params) : Network::Request();
}

} // namespace dtopt::runtime
