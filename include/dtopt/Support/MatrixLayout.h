// How a Muon parameter falls into matrices. The compiler and the runtime share
// this code, so it does not use LLVM.

#ifndef DTOPT_SUPPORT_MATRIXLAYOUT_H
#define DTOPT_SUPPORT_MATRIXLAYOUT_H

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

namespace dtopt {

/// Rows and columns.
using MatrixShape = std::array<int64_t, 2>;

/// A matrix that Muon treats on its own. Along the split dimension of the whole
/// layer it takes `runs` runs of `length`, `period` apart, from `first` on.
struct MatrixBlock {
  MatrixShape shape;
  int64_t first, length, runs, period;
};

/// The most matrices that are iterated together.
constexpr int64_t kMaxBatch = 256;

/// Where the parts of the work on some layers lie in the scratch buffer, in
/// bytes.
struct MatrixScratch {
  /// This rank's slices of the directions start at 0; all slices are here.
  int64_t slices;
  /// Two copies of a batch of blocks, and two of their Gram matrices.
  int64_t iteration;
  int64_t size;
};

/// One layer of a parameter: all of it, or one entry of a stack. A layer has
/// one owner.
struct MatrixLayout {
  /// The part of the layer that one rank holds.
  MatrixShape local = {0, 0};
  int64_t sliceCount = 1, sliceDim = 0;
  std::vector<int64_t> split;
  int64_t splitDim = 0;
  bool splitJoin = false;

  int64_t localElements() const { return local[0] * local[1]; }
  /// The shape with all slices joined.
  MatrixShape whole() const;
  std::vector<MatrixBlock> blocks() const;
  /// Floating-point operations of `steps` Newton-Schulz steps on every block.
  double work(int64_t steps) const;
  /// How many of `layers` such layers are worked on together.
  int64_t layersAtOnce(int64_t layers, int64_t batchElements) const;
  MatrixScratch scratch(int64_t layers, int64_t computeBytes,
                        int64_t iterationBytes) const;

  auto operator<=>(const MatrixLayout &) const = default;
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_MATRIXLAYOUT_H
