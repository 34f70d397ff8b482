// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// MLIR's parser and printer recurse over brackets and operators, and copy
// aliases out. This finds the text that would exhaust their stack or memory.

#ifndef DTOPT_TOOLS_COMMON_TEXTLIMITS_H
#define DTOPT_TOOLS_COMMON_TEXTLIMITS_H

#include "dtopt/Dialect/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

#include <optional>

namespace dtopt {

struct LimitViolation {
  llvm::SMLoc place;
  DiagId id;
  std::string message;
};

/// The first place that is past a limit. Bytecode has none.
std::optional<LimitViolation> findLimitViolation(llvm::MemoryBufferRef file);

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_TEXTLIMITS_H
