#ifndef DTOPT_PIPELINES_PASSES_H
#define DTOPT_PIPELINES_PASSES_H

#include "dtopt/Pipelines/Options.h"
#include "dtopt/Pipelines/Registration.h"
#include "mlir/Pass/Pass.h"

namespace dtopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Pipelines/Passes.h.inc"

/// Adds the passes of dtopt-pipeline. buildPipeline takes typed options.
void populatePipeline(mlir::OpPassManager &passes,
                      const PipelinePassOptions &options);

/// Adds the passes that take a lowered module, and the foreign code in it, to
/// the LLVM dialect.
void populateLowerToLLVM(mlir::OpPassManager &passes);

} // namespace dtopt

#endif // DTOPT_PIPELINES_PASSES_H
