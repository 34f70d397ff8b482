#include "dtopt/Support/MatrixLayout.h"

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
