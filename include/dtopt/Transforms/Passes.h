// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Declares the passes that verify and plan a module.

#ifndef DTOPT_TRANSFORMS_PASSES_H
#define DTOPT_TRANSFORMS_PASSES_H

#include "dtopt/Transforms/Options.h"

namespace dtopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Transforms/Passes.h.inc"

} // namespace dtopt

#endif // DTOPT_TRANSFORMS_PASSES_H
