#include "Frontend.h"

#include "JsonDiagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace fs = llvm::sys::fs;

namespace dtopt {

constexpr StringLiteral kToolItself = "dtopt.tool";

static DialectRegistry allDialects() {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<DtoptDialect>();
  return registry;
}

Frontend::Frontend(StringRef tool, const char *self, DiagnosticFormat format)
    : self(self), context(allDialects(), MLIRContext::Threading::DISABLED),
      handler(sources, &context) {
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([=](Diagnostic &diagnostic) {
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

InFlightDiagnostic Frontend::complain() {
  return emitError(NameLoc::get(StringAttr::get(&context, kToolItself)));
}

LogicalResult Frontend::load(StringRef path) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path, &problem);
  if (!file) {
    complain() << problem;
    return failure();
  }
  sources.AddNewSourceBuffer(std::move(file), {});
  module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return failure();
  FailureOr<std::unique_ptr<Model>> built = buildModel(*module);
  if (failed(built))
    return failure();
  model = std::move(*built);
  if (!model)
    complain() << path
               << " has no dtopt.mesh; give the module as it was before the "
                  "lowering";
  return success(model != nullptr);
}

static StringRef nameOf(Stage stage) {
  constexpr StringLiteral kNames[] = {"verified", "planned", "lowered"};
  return kNames[static_cast<size_t>(stage)];
}

LogicalResult Frontend::runPipeline(StringRef options, Stage until) {
  model.reset();
  std::unique_ptr<Pass> pipeline = createPipelinePass();
  // The last value of an option counts, and a tool needs its own stage.
  std::string all = (options + " until=" + nameOf(until)).str();
  if (failed(pipeline->initializeOptions(
          StringRef(all).ltrim(), [&](const Twine &message) {
            complain() << "--pipeline: "
                       << StringRef(message.str()).trim().str();
            return failure();
          })))
    return failure();
  PassManager passes(&context);
  passes.addPass(std::move(pipeline));
  return passes.run(*module);
}

/// In the lib folder beside the tool's.
static std::string findRuntime(const char *self) {
  SmallString<128> path(
      fs::getMainExecutable(self, reinterpret_cast<void *>(&findRuntime)));
  llvm::sys::path::remove_filename(path);
  llvm::sys::path::append(path, "..", "lib", DTOPT_RUNTIME_FILE);
  return std::string(path);
}

std::unique_ptr<llvm::MemoryBuffer> Frontend::link(const CodeOptions &options,
                                                   StringRef soname) {
  SmallString<128> object, library;
  int descriptor = -1;
  std::error_code problem =
      fs::createTemporaryFile("dtopt", "o", descriptor, object);
  llvm::FileRemover objectRemover(object, !problem);
  if (!problem)
    problem = fs::createTemporaryFile("dtopt", "so", library);
  llvm::FileRemover libraryRemover(library, !problem);
  if (!problem) {
    llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
    if (failed(emitObjectFile(*module, out, options)))
      return nullptr;
    out.close();
    problem = out.error();
    out.clear_error();
  }
  if (!problem) {
    auto found = llvm::sys::findProgramByName("cc");
    std::string linker = found ? *found : DTOPT_C_COMPILER;
    std::string runtime = findRuntime(self), name = ("-soname=" + soname).str();
    if (llvm::sys::ExecuteAndWait(linker,
                                  {linker, "-shared", object, runtime, "-lm",
                                   "-Xlinker", name, "-o", library})) {
      complain() << "linking with " << linker << " failed";
      return nullptr;
    }
    auto bytes = llvm::MemoryBuffer::getFile(library);
    if (bytes)
      return std::move(*bytes);
    problem = bytes.getError();
  }
  complain() << "cannot write a temporary file: " << problem.message();
  return nullptr;
}

} // namespace dtopt
