// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates other compilers' IR in the forms that the verifier follows: scf,
// tensors, and ops with CommunicationOpInterface. docs/other-ir.md says what
// each op is taken to mean.

#ifndef DTOPT_ANALYSIS_IMPORT_H
#define DTOPT_ANALYSIS_IMPORT_H

#include "mlir/IR/BuiltinOps.h"

namespace dtopt {

/// Those that a pass needs if it runs the verifier.
void registerImportDialects(mlir::DialectRegistry &registry);

/// Lets a tool read StableHLO and Shardy in generic form with no library of
/// theirs. Not for a host that has the real dialects.
void registerOpaqueHloDialects(mlir::DialectRegistry &registry);

/// Whether any op of another dialect is known to communicate.
bool hasForeignCommunication(mlir::ModuleOp module);

/// Replaces each affine.if by an scf.if, as the verifier reads it. Upstream's
/// lowering of `n - 4 >= 0` overflows for the smallest `n`.
void lowerAffineBranches(mlir::Operation *root);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_IMPORT_H
