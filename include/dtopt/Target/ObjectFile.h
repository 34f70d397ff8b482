// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Emits object code or PTX. Each function consumes a module that
// dtopt-lower-to-runtime has produced, and adds the dialects of
// dtopt::registerAllDialects to its context.

#ifndef DTOPT_TARGET_OBJECTFILE_H
#define DTOPT_TARGET_OBJECTFILE_H

#include "mlir/IR/BuiltinOps.h"

namespace dtopt {

struct CodeOptions {
  /// LLVM's name for the host's processor; "native" is this machine's.
  std::string processor = "native";
  /// A second name for the setup function, if it is not empty.
  std::string alias;
};

/// Writes position-independent code that exports only the setup function.
mlir::LogicalResult emitObjectFile(mlir::ModuleOp module,
                                   llvm::raw_pwrite_stream &out,
                                   const CodeOptions &options = {});

/// Writes the PTX that the object file of a `cuda` module would hold.
mlir::LogicalResult emitPtx(mlir::ModuleOp module, llvm::raw_ostream &out);

} // namespace dtopt

#endif // DTOPT_TARGET_OBJECTFILE_H
