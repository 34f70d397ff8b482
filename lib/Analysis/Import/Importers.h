// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The steps that rewrite the verifier's copy of a module, in their order.

#ifndef DTOPT_LIB_ANALYSIS_IMPORT_IMPORTERS_H
#define DTOPT_LIB_ANALYSIS_IMPORT_IMPORTERS_H

#include "Declarations.h"
#include "ForeignOps.h"

namespace dtopt::foreign {

/// Whether the op has one of the names that importHlo() reads.
bool isHlo(mlir::OperationName op);

/// MLIR lets the regions of an op that it does not know use values in any
/// order.
mlir::LogicalResult checkHloOrder(mlir::ModuleOp module);

/// It also turns the modules inside one with no mesh into a pipeline's stages.
void importHlo(Declarations &declarations);
void importShard(Declarations &declarations);
void importMpi(Declarations &declarations);

/// Turns affine's control flow into scf's.
void lowerAffineControl(mlir::ModuleOp module);
/// The same for affine's and cf's.
void structureControlFlow(mlir::ModuleOp module);

/// Replaces what is read from memrefs by what was written, where that is known.
void forwardBuffers(mlir::ModuleOp module);

} // namespace dtopt::foreign

#endif // DTOPT_LIB_ANALYSIS_IMPORT_IMPORTERS_H
