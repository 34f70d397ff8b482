// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compiles a module ahead of time, into a shared library and its C header.

#include "Frontend.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Import.h"
#include "dtopt/Support/OutputFile.h"
#include "dtopt/Target/Header.h"
#include "dtopt/Target/SharedLibrary.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"

#include <set>

using namespace mlir;
namespace cl = llvm::cl;

namespace dtopt {
namespace {

enum class OutputKind : uint8_t { Library, Ptx, Plan, Verdict, Scope };
enum class Check : uint8_t { None, Syntax, Communication };

struct Options {
  cl::OptionCategory category{"dtopt-compile options"};
  cl::list<std::string> inputs{cl::Positional, cl::cat(category),
                               cl::desc("<module.mlir>")};
  cl::opt<std::string> output{
      "o", cl::cat(category), cl::value_desc("step.so"),
      cl::desc("The library to write. Its header goes beside it, as step.h")};
  cl::opt<std::string> pipeline{
      "pipeline", cl::cat(category), cl::value_desc("options"),
      cl::desc("Options of --dtopt-pipeline, such as 'target=cuda'")};
  cl::opt<std::string> processor{
      "processor", cl::cat(category), cl::value_desc("name"),
      cl::desc("The processor of the job's machines, such as x86-64-v3. By "
               "default this machine's for target=cpu, else the most general")};
  cl::opt<OutputKind> emit{
      "emit", cl::cat(category), cl::desc("What to write"),
      cl::values(
          clEnumValN(OutputKind::Library, "library",
                     "library and header (default)"),
          clEnumValN(OutputKind::Ptx, "ptx", "the kernels of target=cuda"),
          clEnumValN(OutputKind::Plan, "plan",
                     "the plan report, with no lowering"),
          clEnumValN(OutputKind::Verdict, "verdict",
                     "the verifier's faults, for dtopt check (internal)"),
          clEnumValN(OutputKind::Scope, "scope",
                     "whether there is anything to verify (internal)"))};
  cl::opt<Check> check{
      "check", cl::cat(category), cl::desc("Write nothing, and only check"),
      cl::values(clEnumValN(Check::Syntax, "syntax", "syntax and declarations"),
                 clEnumValN(Check::Communication, "communication",
                            "also all that the verifier proves"))};
  cl::opt<unsigned> ranks{
      "ranks", cl::cat(category),
      cl::desc("For --check, the world size if the module has no dtopt.mesh "
               "and does not state it")};
  cl::opt<DiagnosticFormat> diagnostics{
      "diagnostics", cl::cat(category), cl::desc("The form of diagnostics"),
      cl::values(
          clEnumValN(DiagnosticFormat::Text, "text", "for people (default)"),
          clEnumValN(DiagnosticFormat::Json, "json", "one object a line"))};
  cl::opt<bool> printHost{
      "print-host", cl::cat(category),
      cl::desc("Print what the code depends on besides module and options")};
};

LogicalResult write(Frontend &frontend, StringRef path, StringRef bytes) {
  llvm::Error problem =
      writeFile(path, [&](raw_ostream &out) { out << bytes; });
  if (!problem)
    return success();
  frontend.reportError()
      << "cannot write " << path << ": "
      << llvm::errorToErrorCode(std::move(problem)).message();
  return failure();
}

LogicalResult writeLibrary(Frontend &frontend, const Options &options,
                           const ModuleInfo &input, StringRef headerPath) {
  const Target &target = *targetOf(frontend.getModule());
  StringRef name = llvm::sys::path::stem(options.output);
  CodeOptions code{options.processor, aliasFor(name)};
  if (code.processor.empty())
    code.processor = defaultProcessor(frontend.getModule());
  FailureOr<std::string> library = emitSharedLibrary(
      frontend.getModule(), llvm::sys::path::filename(options.output), code);
  std::string header;
  llvm::raw_string_ostream stream(header);
  writeHeader(input, target, name, stream);
  return success(succeeded(library) &&
                 succeeded(write(frontend, options.output, *library)) &&
                 succeeded(write(frontend, headerPath, header)));
}

/// A header of the user's own must not be lost.
bool mayReplaceHeader(StringRef path) {
  auto present = llvm::MemoryBuffer::getFile(path);
  return !present || (*present)->getBuffer().starts_with(kHeaderStart);
}

LogicalResult checkPaths(Frontend &frontend, const Options &options,
                         StringRef headerPath) {
  bool isLibrary = options.emit == OutputKind::Library;
  std::vector<Output> outputs = {{"-o", options.output}};
  if (isLibrary)
    outputs.push_back({"the header", headerPath.str()});
  if (options.output.empty())
    frontend.reportError() << "name the file to write with -o";
  else if (auto problem = frontend.inputs.findOverwrite(outputs))
    frontend.reportError() << *problem;
  else if (isLibrary && llvm::sys::path::extension(options.output) != ".so")
    frontend.reportError() << "the library's name must end in .so";
  else if (isLibrary && !mayReplaceHeader(headerPath))
    frontend.reportError() << headerPath
                           << " exists and was not written by dtopt-compile; "
                              "move it, or choose another name";
  else
    return success();
  return failure();
}

/// Other compilers' modules can only be verified.
LogicalResult loadToVerify(Frontend &frontend, const Options &options) {
  if (failed(frontend.loadAny(llvm::to_vector(options.inputs))))
    return failure();
  if (!frontend.findModuleInfo() &&
      !hasForeignCommunication(frontend.getModule()))
    return frontend.reportError()
           << (options.inputs.front() == "-" ? "the input"
                                             : options.inputs.front())
           << " has no dtopt.mesh, nor another dialect's collectives or "
              "messages; give a module as it was before the lowering";
  return success();
}

LogicalResult check(Frontend &frontend, const Options &options) {
  if (!options.output.empty())
    return frontend.reportError() << "--check writes nothing; leave out -o";
  if (options.check == Check::Syntax)
    return frontend.load(options.inputs.front());
  if (failed(loadToVerify(frontend, options)))
    return failure();
  return frontend.runPipeline(options.pipeline, Stage::Verified, options.ranks);
}

LogicalResult writeFindings(Frontend &frontend, const Options &options) {
  if (failed(loadToVerify(frontend, options)) ||
      failed(checkPaths(frontend, options, "")))
    return failure();
  VerifierInput input(frontend.getModule(), frontend.findModuleInfo(),
                      options.ranks);
  if (options.emit == OutputKind::Verdict)
    return write(frontend, options.output, describeFaults(input));
  return write(frontend, options.output,
               hasOpsToVerify(input) ? "true\n" : "false\n");
}

LogicalResult writePlan(Frontend &frontend, const Options &options) {
  if (failed(frontend.runPipeline(options.pipeline, Stage::Planned)))
    return failure();
  PassManager passes(frontend.getModule().getContext());
  passes.enableVerifier(false);
  passes.addPass(createReportPlanPass({options.output}));
  return passes.run(frontend.getModule());
}

void printHost() {
  std::set<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.second)
      features.insert(feature.first().str());
  llvm::outs() << "llvm " LLVM_VERSION_STRING "\ntriple "
               << llvm::sys::getProcessTriple() << "\nprocessor "
               << llvm::sys::getHostCPUName() << " "
               << llvm::join(features, ",") << "\n";
}

LogicalResult compile(const Options &options) {
  Frontend frontend("dtopt-compile", options.diagnostics);
  if (options.inputs.empty())
    return frontend.reportError() << "name a module, or - for standard input";
  if (options.check == Check::None && (options.emit == OutputKind::Verdict ||
                                       options.emit == OutputKind::Scope))
    return writeFindings(frontend, options);
  if (options.inputs.size() > 1 && options.check != Check::Communication)
    return frontend.reportError()
           << "name one module; only --check=communication takes several";
  if (options.check != Check::None)
    return check(frontend, options);
  SmallString<128> headerPath(options.output);
  llvm::sys::path::replace_extension(headerPath, "h");
  if (failed(frontend.load(options.inputs.front())) ||
      failed(checkPaths(frontend, options, headerPath)))
    return failure();
  if (options.emit == OutputKind::Plan)
    return writePlan(frontend, options);
  OwningOpRef<ModuleOp> input = frontend.getModule().clone();
  if (failed(frontend.runPipeline(options.pipeline)))
    return failure();
  if (options.emit == OutputKind::Library)
    return writeLibrary(frontend, options, **buildModuleInfo(*input),
                        headerPath);
  std::string ptx;
  llvm::raw_string_ostream stream(ptx);
  return success(succeeded(emitPtx(frontend.getModule(), stream)) &&
                 succeeded(write(frontend, options.output, ptx)));
}

} // namespace
} // namespace dtopt

extern "C" int dtopt_compile_main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  dtopt::Options options;
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(
      argc, argv, "Compiles a module into a shared library and a C header\n");
  if (options.printHost) {
    dtopt::printHost();
    return EXIT_SUCCESS;
  }
  return succeeded(dtopt::compile(options)) ? EXIT_SUCCESS : EXIT_FAILURE;
}
