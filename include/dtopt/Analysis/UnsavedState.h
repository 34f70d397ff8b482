// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Detects state in a module's own code that a checkpoint would miss.

#ifndef DTOPT_ANALYSIS_UNSAVEDSTATE_H
#define DTOPT_ANALYSIS_UNSAVEDSTATE_H

#include "mlir/IR/BuiltinOps.h"

namespace dtopt {

/// A symbol through which foreign code keeps state from call to call, where no
/// checkpoint holds it: a global that may be written, or a generator of the C
/// library. Null if there is none.
mlir::Operation *findUnsavedState(mlir::ModuleOp module);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_UNSAVEDSTATE_H
