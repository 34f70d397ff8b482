// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts dtopt's ops from tensors to memrefs, and back.

#ifndef DTOPT_DIALECT_BUFFERIZATION_H
#define DTOPT_DIALECT_BUFFERIZATION_H

#include "mlir/IR/Operation.h"

namespace dtopt {

/// Lets upstream's bufferization and deallocation work on dtopt's ops.
void attachBufferizationModels(mlir::MLIRContext *context);

/// Whether any operand or result is a memref.
bool hasMemRefs(mlir::Operation *op);
/// Whether `op` is dtopt's own, and has a memref where it could have a tensor.
bool isBufferized(mlir::Operation *op);

/// Gives such ops tensors again, which are copied from and to their memrefs.
/// The bufferization dialect must be loaded.
void restoreTensors(mlir::Operation *root);

} // namespace dtopt

#endif // DTOPT_DIALECT_BUFFERIZATION_H
