// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Where the matrices that a rule sees lie among the elements that a rank owns.

#ifndef DTOPT_ANALYSIS_TILING_H
#define DTOPT_ANALYSIS_TILING_H

#include "dtopt/Support/MatrixPlan.h"
#include "llvm/ADT/SmallVector.h"

namespace dtopt {

/// A rectangle of one block that one rank has. See dtsched.tiles.
struct Tile {
  int64_t rows, columns;
  int64_t offset;
  int64_t localOffset, localPitch;
  int64_t row, column;
  int64_t pitch;
};

/// A layer's blocks of one shape, which are worked on together.
struct BlockClass {
  /// In the order of their first blocks.
  static llvm::SmallVector<BlockClass, 1> allOf(const MatrixPlan &plan);

  int64_t count() const { return std::ssize(blocks); }
  /// For each block. `member` is a place among the owners, or a slice.
  std::vector<std::vector<Tile>> tilesOf(int64_t member) const;
  /// The room for what a member has of a layer's blocks.
  int64_t localElements() const;
  /// How many matrices a rank iterates for each layer that it works on.
  int64_t countOperands() const;

  const MatrixPlan *plan;
  MatrixShape shape;
  std::vector<MatrixBlock> blocks;
};

} // namespace dtopt

#endif // DTOPT_ANALYSIS_TILING_H
