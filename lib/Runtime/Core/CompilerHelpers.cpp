// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The bf16 rounding builtins that LLVM's code calls. libgcc has them only from
// GCC 13 on. A bf16 is returned in the same register as a _Float16.

#include "dtopt/Support/Elements.h"

using namespace dtopt;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
DTOPT_API Half __truncsfbf2(float value) {
  return std::bit_cast<Half>(BFloat16(value));
}

DTOPT_API Half __truncdfbf2(double value) {
  return std::bit_cast<Half>(BFloat16(value));
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
