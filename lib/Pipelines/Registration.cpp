// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Registers dtopt's dialects beside upstream's, and its passes once per
// process.

#include "dtopt/Pipelines/Registration.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Dialect.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Schedule/Ops.h"
#include "dtopt/Scheduling/Passes.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"

#include <mutex>

namespace dtopt {

void registerAllDialects(mlir::DialectRegistry &registry) {
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  registry.insert<DtoptDialect, sched::DtschedDialect>();
}

void registerAllPasses() {
  // MLIR aborts if a pipeline is registered twice.
  static std::once_flag once;
  std::call_once(once, [] {
    registerDtoptTransformsPasses();
    registerDtoptSchedulingPasses();
    registerDtoptConversionPasses();
    registerDtoptPipelinesPasses();
    mlir::PassPipelineRegistration<>("dtopt-lower-to-llvm",
                                     "Take a lowered module, and the foreign "
                                     "code in it, to the LLVM dialect",
                                     populateLowerToLLVM);
  });
}

} // namespace dtopt
