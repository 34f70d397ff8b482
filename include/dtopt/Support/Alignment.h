// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The alignment of buffers, bucket slots and shards, on which the compiler and
// the runtime must agree.

#ifndef DTOPT_SUPPORT_ALIGNMENT_H
#define DTOPT_SUPPORT_ALIGNMENT_H

#include <cstdint>

namespace dtopt {

/// Every buffer starts at a multiple of this many bytes.
constexpr int64_t kBufferAlignment = 256;
/// Every tensor starts at a multiple of this many elements of its bucket.
constexpr int64_t kSlotAlignment = 64;
/// Every flat shard has a multiple of this many elements.
constexpr int64_t kShardAlignment = 16;

constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

constexpr int64_t alignBuffer(int64_t bytes) {
  return roundUp(bytes, kBufferAlignment);
}

} // namespace dtopt

#endif // DTOPT_SUPPORT_ALIGNMENT_H
