#include "Driver.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/Model.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Target/ObjectFile.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir;

namespace dtopt {

static LogicalResult checkPrograms(const Model &model, RunOptions &options) {
  if (model.programs.empty())
    return error(model.meshOp, Rule::BadEntry)
           << "there is nothing to run; give a function dtopt.ranks";
  if (options.programs.empty())
    options.programs.push_back(model.programs.size() == 1
                                   ? model.programs.front().first.str()
                                   : "main");
  for (const std::string &program : options.programs)
    if (!model.programs.contains(program)) {
      complain() << "the module has no program \"" << program
                 << "\"; choose with --program from: "
                 << llvm::join(model.programs.keys(), ", ") << "\n";
      return failure();
    }
  return success();
}

static LogicalResult checkSettings(const Model &model,
                                   const RunOptions &options) {
  std::set<std::string> names;
  for (const std::string &program : options.programs)
    for (Entry entry : model.programs.lookup(program))
      for (unsigned index = 0; index < entry.function.getNumArguments();
           ++index) {
        auto name =
            entry.function.getArgAttrOfType<StringAttr>(index, attr::kUniform);
        names.insert(name ? name.str() : "arg" + std::to_string(index));
      }
  for (StringRef setting : options.settings)
    if (!setting.contains('=') ||
        !names.contains(setting.rsplit('=').first.str())) {
      complain() << "--set " << setting
                 << ": expected NAME=VALUE, with a NAME from: "
                 << (names.empty() ? "(no arguments)" : llvm::join(names, ", "))
                 << "\n";
      return failure();
    }
  return success();
}

static LogicalResult checkExternalFunctions(ModuleOp module) {
  for (auto function : module.getOps<FunctionOpInterface>())
    if (function.isExternal() &&
        !SymbolTable::symbolKnownUseEmpty(function, module) &&
        (!dlsym(RTLD_DEFAULT, function.getName().str().c_str()) ||
         llvm::any_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      llvm::IsaPred<ShapedType>)))
      return error(function, Rule::BadSymbol)
             << "@" << function.getName()
             << " has no body, and dtopt-run links only the C library";
  return success();
}

/// Links the module into a file without a name, which leaves nothing behind
/// however the job ends.
static std::optional<std::string> link(ModuleOp module) {
  namespace fs = llvm::sys::fs;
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
    if (failed(emitObjectFile(module, out)))
      return std::nullopt;
    out.close();
    problem = out.error();
    out.clear_error();
  }
  if (!problem) {
    auto found = llvm::sys::findProgramByName("cc");
    std::string linker = found ? *found : DTOPT_C_COMPILER;
    if (llvm::sys::ExecuteAndWait(
            linker, {linker, "-shared", object, "-o", library, "-lm"})) {
      complain() << "linking with " << linker << " failed\n";
      return std::nullopt;
    }
    descriptor = memfd_create("dtopt-module", 0);
    problem = descriptor < 0 ? llvm::errnoAsErrorCode()
                             : fs::copy_file(library, descriptor);
  }
  if (problem) {
    complain() << "cannot write a temporary file: " << problem.message()
               << "\n";
    return std::nullopt;
  }
  return ("/proc/" + Twine(getpid()) + "/fd/" + Twine(descriptor)).str();
}

static LogicalResult runPipeline(ModuleOp module, StringRef options) {
  std::unique_ptr<Pass> pipeline = createPipelinePass();
  if (failed(pipeline->initializeOptions(options, [](const Twine &message) {
        complain() << "--pipeline: " << StringRef(message.str()).trim() << "\n";
        return failure();
      })))
    return failure();
  PassManager passes(module.getContext());
  passes.addPass(std::move(pipeline));
  if (failed(passes.run(module)))
    return failure();
  if (!module->hasAttr(attr::kLowered))
    complain() << "only target=cpu can be run\n";
  return success(module->hasAttr(attr::kLowered));
}

std::optional<CompiledModule> compile(StringRef path, StringRef pipeline,
                                      RunOptions &options) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<DtoptDialect>();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  context.printOpOnDiagnostic(false);

  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(path, &problem);
  if (!file) {
    complain() << problem << "\n";
    return std::nullopt;
  }
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(file), {});
  SourceMgrDiagnosticHandler handler(sources, &context);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(sources, &context);
  if (!module)
    return std::nullopt;
  FailureOr<std::unique_ptr<Model>> model = buildModel(*module);
  if (failed(model))
    return std::nullopt;
  if (!*model) {
    complain() << path
               << " has no dtopt.mesh; give the module as it was before the "
                  "lowering\n";
    return std::nullopt;
  }
  int64_t worldSize = (*model)->mesh.worldSize();
  if (failed(checkPrograms(**model, options)) ||
      failed(checkSettings(**model, options)) ||
      failed(checkExternalFunctions(*module)) ||
      failed(runPipeline(*module, pipeline)))
    return std::nullopt;
  std::optional<std::string> library = link(*module);
  if (!library)
    return std::nullopt;
  return CompiledModule{*library, worldSize};
}

} // namespace dtopt
