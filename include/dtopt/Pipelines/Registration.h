// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What a tool or a host calls to make dtopt's dialects and passes available.

#ifndef DTOPT_PIPELINES_REGISTRATION_H
#define DTOPT_PIPELINES_REGISTRATION_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace dtopt {

/// Adds the dtopt dialect, and upstream's dialects and extensions, which code
/// generation needs. To parse, verify and plan, DtoptDialect alone will do.
void registerAllDialects(mlir::DialectRegistry &registry);

/// Makes all passes and pipelines of dtopt known to the command line.
void registerAllPasses();

} // namespace dtopt

#endif // DTOPT_PIPELINES_REGISTRATION_H
