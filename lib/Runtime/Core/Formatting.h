// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Transfers and values as text, which ranks compare and errors quote.

#ifndef DTOPT_LIB_RUNTIME_CORE_FORMATTING_H
#define DTOPT_LIB_RUNTIME_CORE_FORMATTING_H

#include "dtopt-c/Backend.h"

#include <string>

namespace dtopt::runtime {

/// All that must be equal on its partners. A send and its receive read the
/// same.
std::string formatTransfer(const dtopt_transfer &transfer);
std::string formatExchange(const dtopt_exchange &exchange, bool isReduction);
/// A number in full, and anything larger by its checksum.
std::string formatElements(dtopt_dtype type, const void *elements,
                           int64_t count);
std::string formatChecksum(uint32_t checksum);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_FORMATTING_H
