#include "dtopt/Support/MatrixLayout.h"

#include "dtopt/Support/Alignment.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace dtopt {

MatrixShape MatrixLayout::whole() const {
  MatrixShape shape = local;
  shape[sliceDim] *= sliceCount;
  return shape;
}

std::vector<MatrixBlock> MatrixLayout::blocks() const {
  MatrixShape shape = whole();
  int64_t extent = shape[splitDim];
  if (split.empty())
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

double MatrixLayout::work(int64_t steps) const {
  double total = 0;
  for (const MatrixBlock &block : blocks()) {
    auto n = static_cast<double>(std::ranges::min(block.shape));
    auto k = static_cast<double>(std::ranges::max(block.shape));
    // One triangle each of XXᵀ and of its square, then a full product with X.
    total += 3 * k * n * n + n * n * n;
  }
  return total * static_cast<double>(steps);
}

int64_t MatrixLayout::layersAtOnce(int64_t layers,
                                   int64_t batchElements) const {
  return std::clamp<int64_t>(batchElements / (localElements() * sliceCount), 1,
                             std::min(layers, kMaxBatch));
}

MatrixScratch MatrixLayout::scratch(int64_t layers, int64_t computeBytes,
                                    int64_t iterationBytes) const {
  std::map<MatrixShape, int64_t> counts;
  for (const MatrixBlock &block : blocks())
    counts[block.shape] += layers;
  int64_t largest = 0;
  for (auto [shape, count] : counts) {
    int64_t n = std::ranges::min(shape);
    int64_t bytes = std::min(count, kMaxBatch) * iterationBytes;
    largest = std::max(largest, alignBuffer(shape[0] * shape[1] * bytes) +
                                    alignBuffer(n * n * bytes));
  }
  int64_t sliceBytes = layers * localElements() * computeBytes;
  int64_t slices = sliceCount > 1 ? alignBuffer(sliceBytes) : 0;
  int64_t iteration = slices + alignBuffer(sliceBytes * sliceCount);
  return {slices, iteration, iteration + 2 * largest};
}

} // namespace dtopt
