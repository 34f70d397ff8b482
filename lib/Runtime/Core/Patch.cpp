#include "Patch.h"

#include <algorithm>

namespace dtopt::runtime {

/// One for each overlap of a run with a slice.
std::vector<Patch> patchesOf(const MatrixLayout &layout,
                             const MatrixBlock &block, int64_t sliceStride) {
  std::vector<Patch> patches;
  int64_t dim = layout.splitDim, sliceWidth = layout.local[1];
  for (int64_t run = 0; run < block.runs; ++run)
    for (int64_t slice = 0; slice < layout.sliceCount; ++slice) {
      MatrixShape sliceBegin = {0, 0};
      sliceBegin[layout.sliceDim] = slice * layout.local[layout.sliceDim];
      int64_t runBegin = block.first + run * block.period;
      int64_t begin = std::max(runBegin, sliceBegin[dim]);
      int64_t end = std::min(runBegin + block.length,
                             sliceBegin[dim] + layout.local[dim]);
      if (begin >= end)
        continue;
      MatrixShape size = layout.local, inSlice = {0, 0}, inBlock = sliceBegin;
      size[dim] = end - begin;
      inSlice[dim] = begin - sliceBegin[dim];
      inBlock[dim] = run * block.length + begin - runBegin;
      // Whole rows follow each other on both sides.
      if (size[1] == sliceWidth && size[1] == block.shape[1])
        size = {1, size[0] * size[1]};
      patches.push_back(
          {size[0],
           size[1],
           {slice * sliceStride + inSlice[0] * sliceWidth + inSlice[1],
            sliceWidth},
           {inBlock[0] * block.shape[1] + inBlock[1], block.shape[1]}});
    }
  return patches;
}

/// For a trade, the columns that go to each owner are packed together. What an
/// owner then gets from all is its columns, row after row.
std::vector<Patch> patchesOfCut(const MatrixPlan &plan, int64_t elements) {
  if (!plan.tradesRows())
    return {{1, elements, {0, elements}, {0, elements}}};
  int64_t columns = plan.layout.local[1];
  auto [height, width] = plan.operandOf(plan.layout.local).shape;
  std::vector<Patch> patches;
  for (int64_t left = 0; left < columns; left += width)
    patches.push_back({elements / columns,
                       std::min(width, columns - left),
                       {left, columns},
                       {left * (height / plan.cut), width}});
  return patches;
}

int64_t countRows(const std::vector<Patch> &patches) {
  int64_t rows = 0;
  for (const Patch &patch : patches)
    rows += patch.rows;
  return rows;
}

std::vector<dtopt_part> partsOf(const std::vector<Patch> &patches) {
  std::vector<dtopt_part> parts;
  for (const auto &[rows, length, direction, matrix] : patches)
    for (int64_t row = 0; row < rows; ++row)
      parts.push_back(
          {.count = length,
           .direction_offset = direction.offset + row * direction.pitch,
           .matrix_offset = matrix.offset + row * matrix.pitch});
  return parts;
}

} // namespace dtopt::runtime
