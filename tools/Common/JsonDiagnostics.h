// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The machine-readable diagnostics of --diagnostics=json.

#ifndef DTOPT_TOOLS_COMMON_JSONDIAGNOSTICS_H
#define DTOPT_TOOLS_COMMON_JSONDIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"

namespace dtopt {

/// Writes one line, in the format that docs/diagnostics.md describes.
void writeAsJson(const mlir::Diagnostic &diagnostic, llvm::raw_ostream &out);

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_JSONDIAGNOSTICS_H
