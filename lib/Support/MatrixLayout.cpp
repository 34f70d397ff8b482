// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Maps a layer's slices and split pattern to rows, columns and blocks.

#include "dtopt/Support/MatrixLayout.h"

#include <algorithm>
#include <numeric>

namespace dtopt {

static MatrixShape flatten(std::span<const int64_t> shape) {
  return {shape.front(), std::accumulate(shape.begin() + 1, shape.end(),
                                         int64_t{1}, std::multiplies())};
}

MatrixLayout MatrixLayout::of(Sharding slices) {
  // So that layers which lie alike are equal, and share their batches.
  if (std::ranges::all_of(slices.cuts,
                          [](Sharding::Cut cut) { return cut.dim == 0; })) {
    auto [rows, columns] = flatten(slices.whole);
    slices.whole = {rows, columns};
  }
  MatrixLayout layout{std::move(slices)};
  layout.local = layout.shapeOf(0);
  layout.sliceCount = layout.slices.count();
  return layout;
}

MatrixShape MatrixLayout::whole() const { return flatten(slices.whole); }

MatrixShape MatrixLayout::shapeOf(int64_t slice) const {
  return flatten(slices.shardAt(slice).shape);
}

std::vector<Span> MatrixLayout::spansOf(int64_t slice, int64_t side) const {
  Box box = slices.shardAt(slice);
  if (side == 0)
    return {{box.origin[0], 0, box.shape[0]}};
  box.origin.erase(box.origin.begin());
  box.shape.erase(box.shape.begin());
  std::vector<Span> spans;
  forEachSpan(std::span(slices.whole).subspan(1), box, 0, box.elements(),
              [&](Span span) { spans.push_back(span); });
  return spans;
}

std::optional<int64_t> MatrixLayout::slicedSide() const {
  auto cutsColumns = [](Sharding::Cut cut) { return cut.dim > 0; };
  bool columns = std::ranges::any_of(slices.cuts, cutsColumns);
  if (columns == slices.cutsDimension(0))
    return std::nullopt;
  return columns ? 1 : 0;
}

bool MatrixLayout::hasBlocksWithinSlices() const {
  if (split.empty() || splitJoin || slicedSide() != splitDim ||
      std::ranges::any_of(slices.cuts,
                          [](Sharding::Cut cut) { return cut.dim > 1; }))
    return false;
  std::vector<int64_t> starts = {0};
  std::partial_sum(split.begin(), split.end(), std::back_inserter(starts));
  for (int64_t slice = 1; slice < sliceCount; ++slice)
    for (Span span : spansOf(slice, splitDim))
      if (!std::ranges::binary_search(starts, span.inWhole % starts.back()))
        return false;
  return true;
}

std::vector<MatrixBlock> MatrixLayout::blocks() const {
  MatrixShape shape = whole();
  int64_t extent = shape[splitDim];
  if (split.empty() || (splitJoin && split.size() == 1))
    return {{shape, 0, extent, 1, extent}};

  int64_t period = std::reduce(split.begin(), split.end());
  int64_t runs = splitJoin ? extent / period : 1;
  std::vector<MatrixBlock> found;
  for (int64_t first = 0; first < (splitJoin ? period : extent);)
    for (int64_t length : split) {
      shape[splitDim] = length * runs;
      found.push_back({shape, first, length, runs, period});
      first += length;
    }
  return found;
}

} // namespace dtopt
