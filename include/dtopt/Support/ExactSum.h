// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The buffer layout of an exact sum. A ring reduction rounds a 16-bit sum at
// every rank. So each rank instead gathers all terms of one slice by an
// all-to-all, which moves the same bytes, and adds them in f32.

#ifndef DTOPT_SUPPORT_EXACTSUM_H
#define DTOPT_SUPPORT_EXACTSUM_H

#include "dtopt/Support/Alignment.h"

namespace dtopt {

/// How a bucket is divided for such a sum, in elements.
struct ExactSumLayout {
  ExactSumLayout(int64_t size, int64_t shards, int64_t coOwners)
      : slice(share(size, shards)), piece(share(slice, coOwners)),
        reach((shards - 1) * slice + coOwners * piece) {}

  /// What each member of the shard group sums, and each co-owner's part of it.
  int64_t slice, piece;
  /// With the padding. Both the gradients and the terms need this much room.
  int64_t reach;

private:
  static int64_t share(int64_t count, int64_t ranks) {
    return roundUp((count + ranks - 1) / ranks, kShardAlignment);
  }
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_EXACTSUM_H
