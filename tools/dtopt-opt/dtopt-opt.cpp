// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// mlir-opt, with dtopt's dialect and passes beside upstream's.

#include "InputFiles.h"
#include "OutOfMemory.h"
#include "TextLimits.h"
#include "dtopt/Analysis/Import.h"
#include "dtopt/Pipelines/Registration.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

static std::string asError(StringRef message) {
  return ("dtopt-opt: error: " + message + "\n").str();
}

static LogicalResult checkLimits(llvm::MemoryBufferRef file) {
  std::optional<dtopt::LimitViolation> violation =
      dtopt::findLimitViolation(file);
  if (!violation)
    return success();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(file, false), {});
  sources.PrintMessage(violation->place, llvm::SourceMgr::DK_Error,
                       "[" + dtopt::nameOfDiagId(violation->id) + "] " +
                           violation->message);
  return failure();
}

/// The value of an option of MLIR's that its headers do not show.
static std::string readOption(StringRef name) {
  return *static_cast<llvm::cl::opt<std::string> *>(
      llvm::cl::getRegisteredOptions().lookup(name));
}

/// The files that the driver writes.
static std::vector<dtopt::Output> findOutputs(StringRef outputPath,
                                              const MlirOptMainConfig &config) {
  const tracing::DebugConfig &debugging = config.getDebugConfig();
  std::vector<dtopt::Output> outputs = {
      {"-o", outputPath.str()},
      {"--log-actions-to", debugging.getLogActionsTo().str()},
      {"--profile-actions-to", debugging.getProfileActionsTo().str()},
      {"--remarks-output-file", config.getRemarksOutputFile()},
      {"--mlir-generate-reproducer", config.getReproducerFilename().str()},
      {"--mlir-pass-pipeline-crash-reproducer",
       readOption("mlir-pass-pipeline-crash-reproducer")}};
  // Its dumps go into a folder for each module.
  std::string tree = readOption("mlir-print-ir-tree-dir");
  std::error_code problem;
  for (llvm::sys::fs::recursive_directory_iterator entry(tree, problem), end;
       !problem && entry != end; entry.increment(problem))
    if (StringRef(entry->path())
            .drop_front(tree.size())
            .contains("builtin_module_"))
      outputs.push_back({"--mlir-print-ir-tree-dir", entry->path()});
    else
      entry.no_push();
  return outputs;
}

static LogicalResult checkOutputs(const dtopt::InputFiles &inputs,
                                  const std::vector<dtopt::Output> &outputs) {
  std::optional<std::string> problem = inputs.findOverwrite(outputs);
  if (problem)
    llvm::errs() << asError(*problem);
  return failure(problem.has_value());
}

static LogicalResult run(StringRef inputPath, StringRef outputPath,
                         DialectRegistry &registry,
                         const MlirOptMainConfig &config) {
  dtopt::InputFiles inputs;
  inputs.add(inputPath);
  inputs.add(config.getIrdlFile());
  if (failed(checkOutputs(inputs, findOutputs(outputPath, config))))
    return failure();
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input =
      openInputFile(inputPath, &problem);
  if (input && failed(checkLimits(*input)))
    return failure();
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &problem) : nullptr;
  if (!output) {
    llvm::errs() << asError(problem);
    return failure();
  }
  MlirOptMainConfig checked = config;
  checked.setPassPipelineSetupFn([&](PassManager &passes) {
    return success(succeeded(config.setupPassPipeline(passes)) &&
                   succeeded(checkOutputs(inputs, dtopt::findOutputs(passes))));
  });
  if (failed(MlirOptMain(output->os(), std::move(input), registry, checked)))
    return failure();
  output->keep();
  return success();
}

extern "C" int dtopt_opt_main(int argc, char **argv) {
  mlir::registerAllPasses();
  dtopt::registerAllPasses();
  DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  dtopt::registerOpaqueHloDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "dtopt: the distributed optimizer step compiler\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  dtopt::exitWhenMemoryRunsOut(asError(dtopt::kOutOfMemory));
  return asMainReturnCode(run(input, output, registry, config));
}
