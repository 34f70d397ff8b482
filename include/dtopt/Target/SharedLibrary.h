// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compiles a module to a library that libdtopt_runtime can run. Faults are
// reported as diagnostics.

#ifndef DTOPT_TARGET_SHAREDLIBRARY_H
#define DTOPT_TARGET_SHAREDLIBRARY_H

#include "dtopt/Pipelines/Options.h"
#include "dtopt/Target/ObjectFile.h"

namespace dtopt {

/// Consumes a lowered module, and gives the bytes of its library. It runs
/// ld.lld, from beside this program, from LLVM or from the PATH, or else ld.
mlir::FailureOr<std::string> emitSharedLibrary(mlir::ModuleOp module,
                                               llvm::StringRef soname,
                                               const CodeOptions &options = {});

/// The processor that dtopt-compile chooses for a placed module: this machine's
/// for the CPU, and else the most general.
std::string defaultProcessor(mlir::ModuleOp module);

/// Runs the whole pipeline on a copy of `input`, and atomically replaces the
/// file at `path` with the library.
mlir::LogicalResult compileToLibrary(mlir::ModuleOp input, llvm::StringRef path,
                                     PipelineOptions options = {},
                                     llvm::StringRef processor = "");

} // namespace dtopt

#endif // DTOPT_TARGET_SHAREDLIBRARY_H
