// Where the matrices that Muon iterates lie among a rank's directions.

#ifndef DTOPT_LIB_RUNTIME_CORE_PATCH_H
#define DTOPT_LIB_RUNTIME_CORE_PATCH_H

#include "dtopt-c/Module.h"
#include "dtopt/Support/MatrixPlan.h"

namespace dtopt::runtime {

/// Rows of one length that are both directions and elements of a matrix.
struct Patch {
  /// The first row's place, and the distance between rows.
  struct Side {
    int64_t offset, pitch;
  };

  int64_t rows, length;
  Side direction, matrix;
};

/// A block's, among a layer's slices, which are `sliceStride` apart.
std::vector<Patch> patchesOf(const MatrixLayout &layout,
                             const MatrixBlock &block, int64_t sliceStride);
/// Those of an owner's `elements` of a cut layer.
std::vector<Patch> patchesOfCut(const MatrixPlan &plan, int64_t elements);

int64_t countRows(const std::vector<Patch> &patches);
/// A part for each row.
std::vector<dtopt_part> partsOf(const std::vector<Patch> &patches);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_PATCH_H
