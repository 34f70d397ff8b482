// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The C header that accompanies a compiled library.

#ifndef DTOPT_TARGET_HEADER_H
#define DTOPT_TARGET_HEADER_H

#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt {

/// How every such header starts.
constexpr llvm::StringLiteral kHeaderStart = "/* Written by dtopt-compile";

/// The setup function's second name in a library called `name`.
std::string aliasFor(llvm::StringRef name);

/// Writes the C header of a library called `name`. `moduleInfo` is the input's.
void writeHeader(const ModuleInfo &moduleInfo, const Target &target,
                 llvm::StringRef name, llvm::raw_ostream &out);

} // namespace dtopt

#endif // DTOPT_TARGET_HEADER_H
