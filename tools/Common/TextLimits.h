// MLIR's parser and printer recurse over brackets and operators, and copy
// aliases out. This finds the text that would exhaust their stack or memory, or
// crash them.

#ifndef DTOPT_TOOLS_COMMON_TEXTLIMITS_H
#define DTOPT_TOOLS_COMMON_TEXTLIMITS_H

#include "mlir/IR/MLIRContext.h"
#include "llvm/Support/SourceMgr.h"

namespace dtopt {

/// Reports the first place in the main file that is past a limit. Bytecode
/// passes.
mlir::LogicalResult verifyTextLimits(const llvm::SourceMgr &sources,
                                     mlir::MLIRContext &context);

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_TEXTLIMITS_H
