// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The feasibility, operand shapes, FLOPs and batch size of a way to run
// Newton-Schulz.

#include "dtopt/Support/MatrixPlan.h"

#include "dtopt/Support/Alignment.h"

#include <algorithm>

namespace dtopt {

static int64_t shareOf(int64_t extent, int64_t members) {
  return roundUp(extent, members) / members;
}

bool MatrixPlan::isPossible() const {
  int64_t rows = layout.local[0];
  if (cut != 1)
    return cut > 1 && cut <= rows && (cut - 1) * shareOf(rows, cut) < rows &&
           layout.local[1] > 0 && layout.sliceCount == 1 &&
           route == Route::None && spread == 1 && layout.split.empty();
  if (route == Route::InPlace)
    return layout.hasBlocksWithinSlices();
  if (route != Route::SharedGram)
    return true;
  std::optional<int64_t> side = layout.slicedSide();
  return side && (layout.split.empty() || layout.splitDim != side) &&
         std::ranges::all_of(layout.blocks(), [&](const MatrixBlock &block) {
           return block.shape[*side] >= block.shape[1 - *side];
         });
}

bool MatrixPlan::isGram() const {
  return std::ranges::any_of(runs, [](int64_t steps) { return steps > 1; });
}

LayerRange MatrixPlan::ownedBy(int64_t member) const {
  int64_t count = shareOf(layout.local[0], cut) * layout.local[1];
  return {member * count,
          std::min(count, layout.localElements() - member * count)};
}

Operand MatrixPlan::operandOf(MatrixShape block) const {
  if (route == Route::SharedGram) {
    int64_t side = layout.slicedSide().value_or(0);
    block[side] = layout.local[side];
    return {block, side == 1};
  }
  if (reshardsToColumns())
    return {{roundUp(block[0], cut), shareOf(block[1], cut)}, true};
  return {{shareOf(block[0], cut), block[1]}, cut == 1 && block[0] <= block[1]};
}

double MatrixPlan::work(const std::function<double(int64_t)> &made) const {
  // A run computes XXᵀ, and a full GEMM with X. Its first step takes one
  // symmetric square GEMM, and each later step four.
  double squareProducts = 0, total = 0;
  for (int64_t steps : runs)
    squareProducts += static_cast<double>(4 * steps - 3);
  for (const MatrixBlock &block : layout.blocks()) {
    Operand operand = operandOf(block.shape);
    auto n = static_cast<double>(operand.side());
    double triangles = 2 * made(operand.side());
    total += (triangles + 2) * static_cast<double>(runs.size()) *
                 static_cast<double>(operand.elements()) * n +
             triangles * squareProducts * n * n * n;
  }
  if (route == Route::InPlace && total > 0)
    total *= static_cast<double>(layout.local[layout.splitDim]) /
             static_cast<double>(layout.whole()[layout.splitDim]);
  return total / static_cast<double>(layersInRound());
}

int64_t MatrixPlan::layersAtOnce(int64_t layers, int64_t batchElements) const {
  if (cut > 1)
    return 1;
  int64_t round = layersInRound();
  if (layout.sliceCount > 1 || spread > 1)
    batchElements = std::max(batchElements, kExchangeElements);
  return round *
         std::clamp<int64_t>(batchElements / round / layout.localElements(), 1,
                             std::min(shareOf(layers, round), kMaxBatch));
}

} // namespace dtopt
