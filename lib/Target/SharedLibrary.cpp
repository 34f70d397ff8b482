// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Links a module's object code into a shared library, with no C compiler.

#include "dtopt/Target/SharedLibrary.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/OutputFile.h"
#include "dtopt/Target/Header.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/InterfaceStub/ELFObjHandler.h"
#include "llvm/InterfaceStub/IFSStub.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>

using namespace mlir;
namespace fs = llvm::sys::fs;

namespace dtopt {

static llvm::Expected<std::string> findLinker() {
  std::string self = fs::getMainExecutable(nullptr, nullptr);
  auto found = llvm::sys::findProgramByName(
      "ld.lld", {llvm::sys::path::parent_path(self), DTOPT_LLVM_TOOLS});
  for (StringRef name : {"ld.lld", "ld"})
    if (!found)
      found = llvm::sys::findProgramByName(name);
  if (found)
    return *found;
  return llvm::createStringError("there is no ld.lld or ld on the PATH");
}

/// The files that the loader would use. Linking against those needs no C
/// compiler or development package.
static std::vector<std::string> findSystemLibraries() {
  std::vector<std::string> paths;
  for (const char *name : {"libm.so.6", "libgcc_s.so.1", "libc.so.6"})
    if (void *library = dlopen(name, RTLD_LAZY)) {
      link_map *map = nullptr;
      if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&map)) == 0)
        paths.emplace_back(map->l_name);
      dlclose(library);
    }
  return paths;
}

/// An empty library with the runtime's name, so that the real one need not be
/// found, wherever a host has put it.
static llvm::Error writeRuntimeStub(StringRef path, StringRef object) {
  Elf64_Ehdr header;
  std::memcpy(&header, object.data(), sizeof(header));
  llvm::ifs::IFSStub stub;
  stub.SoName = DTOPT_RUNTIME_FILE;
  stub.Target.Arch = header.e_machine;
  stub.Target.BitWidth =
      llvm::ifs::convertELFBitWidthToIFS(header.e_ident[EI_CLASS]);
  stub.Target.Endianness =
      llvm::ifs::convertELFEndiannessToIFS(header.e_ident[EI_DATA]);
  return llvm::ifs::writeBinaryStub(path, stub);
}

static llvm::Expected<std::string> link(StringRef object, StringRef soname) {
  llvm::Expected<std::string> linker = findLinker();
  if (!linker)
    return linker.takeError();
  SmallString<128> folder;
  if (std::error_code problem = fs::createUniqueDirectory("dtopt", folder))
    return llvm::createStringError("cannot write a temporary file: " +
                                   problem.message());
  llvm::scope_exit cleanUp(
      [&] { std::ignore = fs::remove_directories(folder); });
  std::string input = (folder + "/step.o").str(),
              runtime = (folder + "/runtime.so").str(),
              output = (folder + "/step.so").str(),
              name = ("-soname=" + soname).str();
  if (llvm::Error problem =
          writeFile(input, [&](raw_ostream &out) { out << object; }))
    return problem;
  if (llvm::Error problem = writeRuntimeStub(runtime, object))
    return problem;

  SmallVector<StringRef> command = {
      *linker, "-shared", "--eh-frame-hdr", name,    "-o",
      output,  input,     "--no-as-needed", runtime, "--as-needed"};
  std::vector<std::string> system = findSystemLibraries();
  llvm::append_range(command, system);
  if (llvm::sys::ExecuteAndWait(*linker, command))
    return llvm::createStringError(*linker + " failed");
  auto bytes = llvm::MemoryBuffer::getFile(output);
  if (!bytes)
    return llvm::createFileError(output, bytes.getError());
  return (*bytes)->getBuffer().str();
}

FailureOr<std::string> emitSharedLibrary(ModuleOp module, StringRef soname,
                                         const CodeOptions &options) {
  if (!module->hasAttr(attr::kLowered))
    return error(module, DiagId::PassOrder)
           << "there is no step to link; run --dtopt-pipeline on a module with "
              "a dtopt.mesh first";
  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  if (failed(emitObjectFile(module, stream, options)))
    return failure();
  llvm::Expected<std::string> library = link(object, soname);
  if (!library)
    return emitError(module.getLoc())
           << "cannot link: " << llvm::toString(library.takeError());
  return std::move(*library);
}

std::string defaultProcessor(ModuleOp module) {
  const Target *target = targetOf(module);
  return target && target->device == DeviceKind::Cpu ? "native" : "generic";
}

LogicalResult compileToLibrary(ModuleOp input, StringRef path,
                               PipelineOptions options, StringRef processor) {
  OwningOpRef<ModuleOp> module = input.clone();
  PassManager passes(input.getContext());
  options.until = Stage::Lowered;
  buildPipeline(passes, options);
  if (failed(passes.run(*module)))
    return failure();
  FailureOr<std::string> library = emitSharedLibrary(
      *module, llvm::sys::path::filename(path),
      {processor.empty() ? defaultProcessor(*module) : processor.str(),
       aliasFor(llvm::sys::path::stem(path))});
  if (failed(library))
    return failure();
  if (llvm::Error problem =
          writeFile(path, [&](raw_ostream &out) { out << *library; }))
    return error(input, DiagId::BadOption)
           << "cannot write the library: "
           << llvm::toString(std::move(problem));
  return success();
}

} // namespace dtopt
