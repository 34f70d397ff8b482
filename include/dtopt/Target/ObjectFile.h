#ifndef DTOPT_TARGET_OBJECTFILE_H
#define DTOPT_TARGET_OBJECTFILE_H

#include "mlir/IR/BuiltinOps.h"

namespace dtopt {

/// Compiles a module that dtopt-lower-to-runtime has produced into
/// position-independent code for this machine's processor. The object exports
/// only the setup function. It consumes `module`, whose context needs
/// upstream's dialects and extensions.
mlir::LogicalResult emitObjectFile(mlir::ModuleOp module,
                                   llvm::raw_pwrite_stream &out);

} // namespace dtopt

#endif // DTOPT_TARGET_OBJECTFILE_H
