// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Parses the JSON header of a safetensors file that may be damaged.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_HEADERPARSER_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_HEADERPARSER_H

#include "Safetensors.h"

namespace dtopt::safetensors {

/// Reads the JSON between two places of a file, in which no number is negative
/// and no key is repeated. It stops at the first fault, and holds only what it
/// returns.
Header parseHeader(const runtime::File &file, int64_t begin, int64_t end);

} // namespace dtopt::safetensors

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_HEADERPARSER_H
