// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the generated code is sure to compute for an op.

#ifndef DTOPT_LIB_ANALYSIS_FOLDING_H
#define DTOPT_LIB_ANALYSIS_FOLDING_H

#include "mlir/IR/Operation.h"

namespace dtopt {

/// Whether the op is known to give equal results for equal operands. Purity is
/// not enough.
bool isDeterministic(mlir::Operation *root);

/// Whether LLVM may change the op's results to suit the code around it.
bool hasFastMath(mlir::Operation *root);

// These take an op without regions. `constants` has each operand's value, or
// null if that is not known.

/// Whether the op gives poison or traps.
bool isUndefinedFor(mlir::Operation *op,
                    llvm::ArrayRef<mlir::Attribute> constants);

/// The value of a result that is not undefined, or null unless every target
/// must get that one.
mlir::Attribute foldExactly(mlir::Operation *op,
                            llvm::ArrayRef<mlir::Attribute> constants,
                            unsigned result);

/// The same for all constants, and to within rounding. Null if there is no
/// folder.
mlir::Attribute foldCopy(mlir::Operation *op,
                         llvm::ArrayRef<mlir::Attribute> constants,
                         unsigned result);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_FOLDING_H
