// mlir-opt, with dtopt's dialect and passes beside upstream's.

#include "dtopt/Dialect/Dialect.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::registerAllPasses();
  dtopt::registerAllPasses();
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  registry.insert<dtopt::DtoptDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "dtopt: the distributed optimizer step compiler\n",
      registry));
}
