// mlir-opt, with dtopt's dialect and passes beside upstream's.

#include "dtopt/Pipelines/Registration.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::registerAllPasses();
  dtopt::registerAllPasses();
  mlir::DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "dtopt: the distributed optimizer step compiler\n",
      registry));
}
