// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Removes strided copies, for both the CPU and the GPU lowering.

#ifndef DTOPT_CONVERSION_STRIDEDCOPIES_H
#define DTOPT_CONVERSION_STRIDEDCOPIES_H

#include "mlir/IR/Operation.h"

namespace dtopt {

/// Makes a linalg.copy of each memref.copy below `root` that is not dense. The
/// runtime copies only dense buffers, and has none of MLIR's libraries.
void expandStridedCopies(mlir::Operation *root);

} // namespace dtopt

#endif // DTOPT_CONVERSION_STRIDEDCOPIES_H
