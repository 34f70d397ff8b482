// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Which elements of a tensor each member of a group holds. The compiler and the
// runtime share this code, so it does not use LLVM.

#ifndef DTOPT_SUPPORT_SHARDING_H
#define DTOPT_SUPPORT_SHARDING_H

#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace dtopt {

/// A range of indices in each dimension of a tensor.
struct Box {
  std::vector<int64_t> origin, shape;

  int64_t elements() const;
};

/// Elements that follow each other both in a tensor and in a box of it. Each is
/// numbered in its own row-major order.
struct Span {
  int64_t inWhole, inBox, length;
};

/// Goes over `count` of the box's elements from its `first` on, in order.
void forEachSpan(std::span<const int64_t> whole, const Box &box, int64_t first,
                 int64_t count, const std::function<void(Span)> &visit);

struct Sharding {
  /// Divides what the earlier cuts have left of a dimension, as torch.chunk
  /// does: the last shards may be short or empty.
  struct Cut {
    int64_t dim, count;

    auto operator<=>(const Cut &) const = default;
  };

  int64_t count() const;
  /// Positions are row-major over the cuts. The first shard is the largest in
  /// every dimension.
  Box shardAt(int64_t position) const;
  bool cutsDimension(int64_t dim) const;
  /// Whether all shards have one shape.
  bool isEven() const;
  /// The positions that no cut of `dim` separates from this one, in order.
  std::vector<int64_t> peersAlong(int64_t dim, int64_t position) const;

  auto operator<=>(const Sharding &) const = default;

  std::vector<int64_t> whole;
  std::vector<Cut> cuts;
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_SHARDING_H
