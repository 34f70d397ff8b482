// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Index arithmetic between a shard and its whole tensor.

#include "dtopt/Support/Sharding.h"

#include "dtopt/Support/Alignment.h"

#include <algorithm>
#include <numeric>

namespace dtopt {

int64_t Box::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

void forEachSpan(std::span<const int64_t> whole, const Box &box, int64_t first,
                 int64_t count, const std::function<void(Span)> &visit) {
  int64_t run = 1;
  for (size_t dim = whole.size(); dim-- > 0;) {
    run *= box.shape[dim];
    if (box.shape[dim] != whole[dim])
      break;
  }
  for (int64_t next = first, end = first + count; next < end;) {
    Span span{0, next, std::min(run - next % run, end - next)};
    int64_t stride = 1, rest = next;
    for (size_t dim = whole.size(); dim-- > 0;) {
      span.inWhole += (box.origin[dim] + rest % box.shape[dim]) * stride;
      rest /= box.shape[dim];
      stride *= whole[dim];
    }
    visit(span);
    next += span.length;
  }
}

int64_t Sharding::count() const {
  int64_t shards = 1;
  for (const Cut &cut : cuts)
    shards *= cut.count;
  return shards;
}

Box Sharding::shardAt(int64_t position) const {
  Box box{std::vector<int64_t>(whole.size()), whole};
  for (int64_t inner = count(); auto [dim, shards] : cuts) {
    inner /= shards;
    int64_t extent = box.shape[dim], each = roundUp(extent, shards) / shards;
    int64_t before = std::min(position / inner % shards * each, extent);
    box.origin[dim] += before;
    box.shape[dim] = std::min(each, extent - before);
  }
  return box;
}

bool Sharding::cutsDimension(int64_t dim) const {
  return std::ranges::find(cuts, dim, &Cut::dim) != cuts.end();
}

bool Sharding::isEven() const {
  return shardAt(0).shape == shardAt(count() - 1).shape;
}

std::vector<int64_t> Sharding::peersAlong(int64_t dim, int64_t position) const {
  std::vector<int64_t> peers = {0};
  for (int64_t inner = count(); const Cut &cut : cuts) {
    inner /= cut.count;
    int64_t first = cut.dim == dim ? position / inner % cut.count : 0;
    int64_t end = cut.dim == dim ? first + 1 : cut.count;
    std::vector<int64_t> finer;
    for (int64_t outer : peers)
      for (int64_t index = first; index < end; ++index)
        finer.push_back(outer + index * inner);
    peers = std::move(finer);
  }
  return peers;
}

} // namespace dtopt
