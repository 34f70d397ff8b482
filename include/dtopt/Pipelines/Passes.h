#ifndef DTOPT_PIPELINES_PASSES_H
#define DTOPT_PIPELINES_PASSES_H

#include "mlir/Pass/Pass.h"

namespace dtopt {

/// How far the pipeline takes a module.
enum class Stage : uint8_t { Verified, Planned, Lowered };

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Pipelines/Passes.h.inc"

/// Adds the passes of dtopt-pipeline.
void populatePipeline(mlir::OpPassManager &passes,
                      const PipelinePassOptions &options);

/// Adds the passes that take a lowered module, and the foreign code in it, to
/// the LLVM dialect.
void populateLowerToLLVM(mlir::OpPassManager &passes);

/// Makes all passes and pipelines of dtopt known to the command line.
void registerAllPasses();

} // namespace dtopt

#endif // DTOPT_PIPELINES_PASSES_H
