// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Numbers a shard's or slice's elements by their place in the whole tensor.

#include "Shard.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

static void numberSlice(dtopt_numbering &own, const Instance &slices) {
  if (slices.position < 0)
    return;
  own.origin = slices.position * own.run;
  own.gap = (slices.size - 1) * own.run;
}

/// The compiler allows no more cut dimensions than there are gaps, if it needs
/// the numbering at all.
static void numberShard(dtopt_numbering &own, const Sharding &sharding,
                        const Box &box) {
  int64_t run = 1, stride = 1;
  for (int64_t dim = std::ssize(box.shape) - 1; dim >= 0; --dim) {
    own.origin += box.origin[dim] * stride;
    run *= std::max<int64_t>(box.shape[dim], 1);
    if (dim > 0 && sharding.cutsDimension(dim)) {
      own.inner_run = std::exchange(own.run, run);
      own.inner_gap = std::exchange(
          own.gap, (sharding.whole[dim] - box.shape[dim]) * stride);
    }
    stride *= sharding.whole[dim];
  }
}

static int64_t findPosition(const Groups &groups,
                            const dtopt_bucket_record &bucket) {
  return bucket.is_sharded == 0
             ? 0
             : std::max<int64_t>(
                   groups.instanceOrNone(bucket.slice_group).position, 0);
}

Shard::Shard(const Manifest &manifest, const Groups &groups,
             const dtopt_param_record &param, const dtopt_bucket_record &bucket)
    : sharding(manifest.shardingOf(param)),
      position(findPosition(groups, bucket)), box(sharding.shardAt(position)),
      isStack(param.is_stack != 0), numbering(param.numbering) {
  if (bucket.is_sharded != 0)
    numberShard(numbering, sharding, box);
  else if (param.slice_group != DTOPT_NONE)
    numberSlice(numbering, groups.instanceOrNone(param.slice_group));
}

int64_t Shard::layerElements() const {
  return box.elements() / std::max<int64_t>(countLayers(), 1);
}

} // namespace dtopt::runtime
