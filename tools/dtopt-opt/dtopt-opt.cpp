// mlir-opt, with dtopt's dialect and passes beside upstream's.

#include "DamageCheck.h"
#include "LastResort.h"
#include "TextLimits.h"
#include "dtopt/Pipelines/Registration.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

static std::string asError(StringRef message) {
  return ("dtopt-opt: error: " + message + "\n").str();
}

/// Refuses what upstream's driver would crash on, or misread.
static LogicalResult checkReadable(llvm::MemoryBufferRef file,
                                   const DialectRegistry &registry) {
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(file, false), {});
  SourceMgrDiagnosticHandler handler(sources, &context);
  if (!isBytecode(file))
    return dtopt::verifyTextLimits(sources, context);
  // The driver reports what is wrong, and may know more dialects.
  ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
  std::string unreadable = asError(dtopt::describeUnreadable(file));
  dtopt::ParserGuard guard(file, unreadable);
  dtopt::DamageCheck check(&context);
  Block block;
  if (failed(readBytecodeFile(file, &block, {&context, false})) ||
      llvm::none_of(block, [&](Operation &op) { return check.isDamaged(&op); }))
    return success();
  llvm::errs() << unreadable;
  return failure();
}

/// The driver sets up its passes when it has read the text.
static LogicalResult runDriver(std::unique_ptr<llvm::MemoryBuffer> input,
                               raw_ostream &output, DialectRegistry &registry,
                               const MlirOptMainConfig &config) {
  std::optional<dtopt::ParserGuard> guard;
  if (!isBytecode(*input))
    guard.emplace(*input, asError(dtopt::describeUnreadable(*input)));
  MlirOptMainConfig guarded = config;
  guarded.setPassPipelineSetupFn([&](PassManager &passes) {
    guard.reset();
    return config.setupPassPipeline(passes);
  });
  return MlirOptMain(output, std::move(input), registry, guarded);
}

static LogicalResult run(StringRef inputPath, StringRef outputPath,
                         DialectRegistry &registry,
                         const MlirOptMainConfig &config) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input =
      openInputFile(inputPath, &problem);
  if (input && failed(checkReadable(*input, registry)))
    return failure();
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &problem) : nullptr;
  if (!output) {
    llvm::errs() << asError(problem);
    return failure();
  }
  if (failed(runDriver(std::move(input), output->os(), registry, config)))
    return failure();
  output->keep();
  return success();
}

int main(int argc, char **argv) {
  mlir::registerAllPasses();
  dtopt::registerAllPasses();
  DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "dtopt: the distributed optimizer step compiler\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  dtopt::exitWhenMemoryRunsOut(asError(dtopt::kOutOfMemory));
  return asMainReturnCode(run(input, output, registry, config));
}
