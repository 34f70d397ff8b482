// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Parses and verifies a tool's input, and prints diagnostics as text or JSON.

#include "Frontend.h"

#include "JsonDiagnostics.h"
#include "OutOfMemory.h"
#include "TextLimits.h"
#include "dtopt/Analysis/Import.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace dtopt {

constexpr StringLiteral kToolItself = "dtopt.tool";

static DialectRegistry allDialects() {
  DialectRegistry registry;
  dtopt::registerAllDialects(registry);
  registerOpaqueHloDialects(registry);
  return registry;
}

Frontend::Frontend(StringRef tool, DiagnosticFormat format)
    : tool(tool), format(format),
      context(allDialects(), MLIRContext::Threading::DISABLED),
      handler(sources, &context) {
  exitWhenMemoryRunsOut(formatError(kOutOfMemory));
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([tool,
                                           format](Diagnostic &diagnostic) {
    if (format == DiagnosticFormat::Json)
      writeAsJson(diagnostic, llvm::errs());
    else if (isa<NameLoc>(diagnostic.getLocation()) &&
             cast<NameLoc>(diagnostic.getLocation()).getName() == kToolItself)
      llvm::WithColor::error(llvm::errs(), tool) << diagnostic << "\n";
    else
      return failure();
    return success();
  });
}

InFlightDiagnostic Frontend::reportError() {
  return emitError(NameLoc::get(StringAttr::get(&context, kToolItself)));
}

std::string Frontend::formatError(StringRef message) {
  if (format == DiagnosticFormat::Text)
    return (tool + ": error: " + message + "\n").str();
  Diagnostic diagnostic(UnknownLoc::get(&context), DiagnosticSeverity::Error);
  diagnostic << message;
  std::string line;
  llvm::raw_string_ostream out(line);
  writeAsJson(diagnostic, out);
  return line;
}

OwningOpRef<ModuleOp> Frontend::parse(StringRef path) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path, &problem);
  if (!file) {
    reportError() << problem;
    return nullptr;
  }
  inputs.add(path);
  llvm::MemoryBufferRef contents = *file;
  sources.AddNewSourceBuffer(std::move(file), {});
  if (std::optional<LimitViolation> violation = findLimitViolation(contents)) {
    auto [line, column] = sources.getLineAndColumn(violation->place);
    error(FileLineColLoc::get(&context, contents.getBufferIdentifier(), line,
                              column),
          violation->id)
        << violation->message;
    return nullptr;
  }
  llvm::PrettyStackTraceFormat doing("parsing %s", path.str().c_str());
  // The parser reads the first buffer of those that it is given.
  llvm::SourceMgr own;
  own.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(contents, false), {});
  return parseSourceFile<ModuleOp>(
      own, ParserConfig(&context, /*verifyAfterParse=*/false));
}

LogicalResult Frontend::loadAny(ArrayRef<std::string> paths) {
  if (paths.size() > 1)
    module = ModuleOp::create(FileLineColLoc::get(&context, paths[0], 0, 0));
  for (const std::string &path : paths) {
    OwningOpRef<ModuleOp> parsed = parse(path);
    if (!parsed)
      return failure();
    if (paths.size() == 1) {
      module = std::move(parsed);
    } else {
      // Stages tend to have one name.
      parsed->removeSymNameAttr();
      module->push_back(parsed.release());
    }
  }
  if (failed(verify(*module)))
    return failure();
  FailureOr<std::unique_ptr<ModuleInfo>> built = buildModuleInfo(*module);
  if (succeeded(built))
    moduleInfo = std::move(*built);
  return built;
}

LogicalResult Frontend::load(StringRef path) {
  if (failed(loadAny(path.str())))
    return failure();
  if (!moduleInfo)
    reportError() << (path == "-" ? "the input" : path)
                  << " has no dtopt.mesh; give the module as it was before the "
                     "lowering";
  return success(moduleInfo != nullptr);
}

LogicalResult Frontend::runPipeline(StringRef text, Stage until,
                                    unsigned ranks) {
  bool hasModuleInfo = std::exchange(moduleInfo, nullptr) != nullptr;
  FailureOr<PipelineOptions> options =
      parsePipelineOptions(text.trim(), [&](const Twine &problem) {
        std::string message = StringRef(problem.str()).trim().str();
        // A diagnostic ID must stay in front.
        reportError() << (message.starts_with('[') ? "" : "--pipeline: ")
                      << message;
        return failure();
      });
  if (failed(options))
    return failure();
  if (auto problem = inputs.findOverwrite({{"plan=", options->planPath}}))
    return reportError() << *problem;
  options->until = until;
  PassManager passes(&context);
  if (hasModuleInfo || until != Stage::Verified)
    buildPipeline(passes, *options);
  else
    passes.addPass(
        createVerifyCommPass({options->target, options->allowUnproven,
                              options->allowLaunchOrder, ranks}));
  return passes.run(*module);
}

} // namespace dtopt
