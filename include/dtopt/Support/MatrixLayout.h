// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// How a parameter is divided into the matrices that its rule sees.

#ifndef DTOPT_SUPPORT_MATRIXLAYOUT_H
#define DTOPT_SUPPORT_MATRIXLAYOUT_H

#include "dtopt/Support/Sharding.h"

#include <array>
#include <optional>

namespace dtopt {

/// Rows and columns.
using MatrixShape = std::array<int64_t, 2>;

/// A matrix that a rule treats on its own. Along the split dimension of the
/// whole layer it takes `runs` runs of `length`, `period` apart, from `first`
/// on.
struct MatrixBlock {
  MatrixShape shape;
  int64_t first, length, runs, period;
};

/// One layer of a parameter: all of it, or one entry of a stack.
struct MatrixLayout {
  /// The layer with all slices joined, and the cuts that separate them.
  /// Dimension 0 has the rows, and the others together the columns.
  Sharding slices = {{0, 0}, {}};
  /// The largest slice, and their number.
  MatrixShape local = {0, 0};
  int64_t sliceCount = 1;
  std::vector<int64_t> split;
  int64_t splitDim = 0;
  bool splitJoin = false;

  static MatrixLayout of(Sharding slices);

  int64_t localElements() const { return local[0] * local[1]; }
  MatrixShape whole() const;
  MatrixShape shapeOf(int64_t slice) const;
  /// The rows (0) or columns (1) that a slice has.
  std::vector<Span> spansOf(int64_t slice, int64_t side) const;
  /// Nothing unless the cuts divide only the rows, or only the columns.
  std::optional<int64_t> slicedSide() const;
  std::vector<MatrixBlock> blocks() const;
  /// Whether each of several blocks is one rectangle of one slice.
  bool hasBlocksWithinSlices() const;

  auto operator<=>(const MatrixLayout &) const = default;
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_MATRIXLAYOUT_H
