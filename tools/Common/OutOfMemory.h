// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Ends a tool with a message when an allocation fails.

#ifndef DTOPT_TOOLS_COMMON_OUTOFMEMORY_H
#define DTOPT_TOOLS_COMMON_OUTOFMEMORY_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace dtopt {

constexpr llvm::StringLiteral kOutOfMemory =
    "the module needs more memory than there is";

/// From now on, a failed allocation writes `line` and exits with status 1.
void exitWhenMemoryRunsOut(std::string line);

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_OUTOFMEMORY_H
