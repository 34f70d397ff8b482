// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Declares the lowering passes, and the symbols that they generate.

#ifndef DTOPT_CONVERSION_PASSES_H
#define DTOPT_CONVERSION_PASSES_H

#include "mlir/Pass/Pass.h"

namespace dtopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Conversion/Passes.h.inc"

/// The function of a lowered module that a host hands to dtopt_job_create.
constexpr llvm::StringLiteral kSetupFunction = "dtopt_module_setup";

/// The section of the global in which dtopt-embed-ptx puts the kernels.
constexpr llvm::StringLiteral kPtxSection = ".dtopt_ptx";

} // namespace dtopt

#endif // DTOPT_CONVERSION_PASSES_H
