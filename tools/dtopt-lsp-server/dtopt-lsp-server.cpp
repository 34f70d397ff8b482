// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// mlir-lsp-server, with dtopt's dialect beside upstream's.

#include "dtopt/Pipelines/Registration.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

extern "C" int dtopt_lsp_server_main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  return failed(mlir::MlirLspServerMain(argc, argv, registry));
}
