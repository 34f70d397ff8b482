// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// cuBLAS has no 16-bit GEMM that computes only one triangle. So a GPU computes
// a symmetric result in strips that end at the diagonal, and mirrors them.

#ifndef DTOPT_SUPPORT_STRIPS_H
#define DTOPT_SUPPORT_STRIPS_H

#include "dtopt/Support/Alignment.h"

namespace dtopt {

/// The rows of a strip: as few as still let the shortest strip occupy nearly
/// all multiprocessors.
constexpr int64_t chooseStripRows(int64_t batch, int64_t side,
                                  int64_t processors) {
  // A multiprocessor makes a tile of 128 by 256 results at a time.
  constexpr int64_t kTileRows = 128, kTileElements = kTileRows * 256;
  constexpr int64_t kMaxStrips = 8;
  for (int64_t strips = kMaxStrips; strips > 1; strips /= 2)
    if (int64_t rows = side / strips;
        rows >= kTileRows &&
        rows * rows * batch / kTileElements * 10 >= processors * 9)
      return roundUp(rows, kTileRows);
  return side;
}

} // namespace dtopt

#endif // DTOPT_SUPPORT_STRIPS_H
