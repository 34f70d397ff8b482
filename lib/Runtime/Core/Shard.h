// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What this rank holds of a parameter.

#ifndef DTOPT_LIB_RUNTIME_CORE_SHARD_H
#define DTOPT_LIB_RUNTIME_CORE_SHARD_H

#include "Groups.h"

namespace dtopt::runtime {

/// A parameter that is not sharded has one shard, the whole tensor.
struct Shard {
  Shard(const Manifest &manifest, const Groups &groups,
        const dtopt_param_record &param, const dtopt_bucket_record &bucket);

  int64_t countLayers() const { return isStack ? box.shape.front() : 1; }
  int64_t layerElements() const;

  Sharding sharding;
  int64_t position;
  Box box;
  bool isStack;
  /// That of the parameter, for this rank's elements.
  dtopt_numbering numbering;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_SHARD_H
