// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks the options against the module, and compiles it to a file in memory.

#include "Driver.h"

#include "Frontend.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Analysis/UnsavedState.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Target/SharedLibrary.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir;

namespace dtopt {

static LogicalResult checkPrograms(const ModuleInfo &moduleInfo,
                                   RunOptions &options) {
  if (moduleInfo.programs.empty())
    return error(moduleInfo.meshOp, DiagId::BadEntry)
           << "there is nothing to run; give a function dtopt.ranks";
  if (options.programs.empty())
    options.programs.push_back(moduleInfo.programs.size() == 1
                                   ? moduleInfo.programs.front().first.str()
                                   : "main");
  for (const std::string &program : options.programs)
    if (!moduleInfo.programs.contains(program)) {
      complain() << "the module has no program \"" << program
                 << "\"; choose with --program from: "
                 << llvm::join(moduleInfo.programs.keys(), ", ") << "\n";
      return failure();
    }
  return success();
}

static LogicalResult checkSettings(const ModuleInfo &moduleInfo,
                                   const RunOptions &options) {
  std::set<std::string> names;
  for (const std::string &program : options.programs)
    for (Entry entry : moduleInfo.programs.lookup(program))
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
      return error(function, DiagId::BadSymbol)
             << "@" << function.getName()
             << " has no body, and dtopt-run links only the C library";
  return success();
}

static LogicalResult checkResumable(ModuleOp module,
                                    const RunOptions &options) {
  if (options.save.empty() && options.resume.empty())
    return success();
  Operation *state = findUnsavedState(module);
  if (!state)
    return success();
  return error(state, DiagId::BadOption)
         << "@" << SymbolTable::getSymbolName(state).strref()
         << " may keep state from step to step that no checkpoint holds, so a "
            "resumed run would go wrong; pass what depends on it as an "
            "argument, mark a global constant if nothing writes it, or leave "
            "out "
         << (options.save.empty() ? "--resume" : "--save");
}

/// Puts the library into a file without a name, which leaves nothing behind
/// however the job ends.
static std::optional<std::string> keepInMemory(StringRef library) {
  int descriptor = memfd_create("dtopt-module", 0);
  std::error_code problem = llvm::errnoAsErrorCode();
  if (descriptor >= 0) {
    llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/false);
    (out << library).flush();
    problem = out.error();
    out.clear_error();
  }
  if (!problem)
    return ("/proc/" + Twine(getpid()) + "/fd/" + Twine(descriptor)).str();
  complain() << "cannot write a temporary file: " << problem.message() << "\n";
  return std::nullopt;
}

std::optional<CompiledModule> compile(StringRef path, StringRef pipeline,
                                      RunOptions &options) {
  if (!options.profile.empty() &&
      (options.outputs == options.profile.getValue() ||
       llvm::sys::fs::equivalent(options.outputs, options.profile))) {
    complain() << "--profile would overwrite " << options.outputs << "\n";
    return std::nullopt;
  }
  if (double seconds = 0;
      !options.timeLimit.empty() &&
      (!llvm::to_float(options.timeLimit, seconds) || !(seconds > 0))) {
    complain() << "--time-limit " << options.timeLimit
               << ": expected a positive number of seconds, or inf\n";
    return std::nullopt;
  }
  Frontend frontend("dtopt-run");
  if (failed(frontend.load(path)))
    return std::nullopt;
  int64_t worldSize = frontend.getModuleInfo().mesh.worldSize();
  if (auto problem = protectInputs(frontend.inputs, options, worldSize)) {
    complain() << *problem << "\n";
    return std::nullopt;
  }
  if (failed(checkPrograms(frontend.getModuleInfo(), options)) ||
      failed(checkSettings(frontend.getModuleInfo(), options)) ||
      failed(checkExternalFunctions(frontend.getModule())) ||
      failed(checkResumable(frontend.getModule(), options)) ||
      failed(frontend.runPipeline(pipeline)))
    return std::nullopt;
  StringRef device =
      stringifyDeviceKind(targetOf(frontend.getModule())->device);
  FailureOr<std::string> bytes =
      emitSharedLibrary(frontend.getModule(), "dtopt-module");
  std::optional<std::string> library =
      succeeded(bytes) ? keepInMemory(*bytes) : std::nullopt;
  if (!library)
    return std::nullopt;
  return CompiledModule{*library, device.str(), worldSize};
}

} // namespace dtopt
