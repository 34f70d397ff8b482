#include "Frame.h"

#include "dtopt/Pipelines/Registration.h"
#include "dtopt/Target/SharedLibrary.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

namespace cl = llvm::cl;
using Target = dtopt::PipelineOptions::Target;

int main(int argc, char **argv) {
  cl::opt<std::string> input(cl::Positional, cl::Required, cl::desc("<model>"));
  cl::opt<std::string> output("o", cl::Required, cl::desc("The library"));
  cl::opt<bool> forGpu("gpu", cl::desc("Compile for CUDA"));
  cl::ParseCommandLineOptions(argc, argv, "Compiles a frame model's step\n");

  mlir::DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  registry.insert<frame::FrameDialect>();
  mlir::MLIRContext context(registry);
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler(sources, &context);

  auto module = mlir::parseSourceFile<mlir::ModuleOp>(input, sources, &context);
  mlir::PassManager passes(&context);
  passes.addPass(frame::createLowerToDtoptPass());
  if (!module || failed(passes.run(*module)))
    return EXIT_FAILURE;
  return failed(dtopt::compileToLibrary(
      *module, output,
      {.target = forGpu ? Target::Cuda : Target::Cpu, .commBufferMb = 16}));
}
