// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Declares dtopt-pipeline, dtopt-lower-to-llvm and their helper passes.

#ifndef DTOPT_PIPELINES_PASSES_H
#define DTOPT_PIPELINES_PASSES_H

#include "dtopt/Pipelines/Options.h"
#include "dtopt/Pipelines/Registration.h"
#include "dtopt/Transforms/Options.h"

namespace dtopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Pipelines/Passes.h.inc"

/// Reads options as dtopt-pipeline takes them.
mlir::FailureOr<PipelineOptions>
parsePipelineOptions(llvm::StringRef text, OptionErrorHandler onError);

/// Adds the passes that take a lowered module, and the foreign code in it, to
/// the LLVM dialect.
void populateLowerToLLVM(mlir::OpPassManager &passes);

} // namespace dtopt

#endif // DTOPT_PIPELINES_PASSES_H
