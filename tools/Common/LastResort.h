// What ends a tool with an error where it would otherwise crash. A library
// must not do this to its host.

#ifndef DTOPT_TOOLS_COMMON_LASTRESORT_H
#define DTOPT_TOOLS_COMMON_LASTRESORT_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <string>

namespace dtopt {

constexpr llvm::StringLiteral kOutOfMemory =
    "the module needs more memory than there is";

/// From now on, a failed allocation writes `line` and exits with status 1.
void exitWhenMemoryRunsOut(std::string line);

/// What to say when MLIR's parser fails on this file.
std::string describeUnreadable(llvm::MemoryBufferRef file);

/// Runs `parse`, which must only call MLIR's parser. That trusts the counts and
/// indices in bytecode, and recurses without a limit. If it crashes, or takes
/// time or memory that bytecode of this size cannot need, this writes `line`
/// and exits with status 1.
void guardParser(llvm::MemoryBufferRef file, const std::string &line,
                 llvm::function_ref<void()> parse);

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_LASTRESORT_H
