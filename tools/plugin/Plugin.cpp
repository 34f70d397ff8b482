// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// dtopt's dialects and passes, for a stock mlir-opt to load.

#include "dtopt/Dialect/Dialect.h"
#include "dtopt/Pipelines/Registration.h"
#include "dtopt/Schedule/Ops.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "dtopt", DTOPT_VERSION,
      [](mlir::DialectRegistry *registry) {
        registry->insert<dtopt::DtoptDialect, dtopt::sched::DtschedDialect>();
        dtopt::registerAllPasses();
      }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "dtopt", DTOPT_VERSION,
          dtopt::registerAllPasses};
}
