// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What dtopt-compile and dtopt-run share: loading a file, and running the
// pipeline on it.

#ifndef DTOPT_TOOLS_COMMON_FRONTEND_H
#define DTOPT_TOOLS_COMMON_FRONTEND_H

#include "InputFiles.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "dtopt/Pipelines/Options.h"
#include "llvm/Support/SourceMgr.h"

namespace dtopt {

enum class DiagnosticFormat : uint8_t { Text, Json };

/// Each method reports its own faults.
class Frontend {
public:
  explicit Frontend(llvm::StringRef tool,
                    DiagnosticFormat format = DiagnosticFormat::Text);

  /// An error that concerns no place in the module.
  mlir::InFlightDiagnostic reportError();

  mlir::LogicalResult load(llvm::StringRef path);
  /// To verify it, a module needs no mesh. Several are a pipeline's stages.
  mlir::LogicalResult loadAny(llvm::ArrayRef<std::string> paths);
  /// That of the input, until the pipeline runs.
  const ModuleInfo &getModuleInfo() const { return *moduleInfo; }
  const ModuleInfo *findModuleInfo() const { return moduleInfo.get(); }
  mlir::ModuleOp getModule() const { return *module; }
  /// `ranks` is the size of a job whose module does not state it.
  mlir::LogicalResult runPipeline(llvm::StringRef text,
                                  Stage until = Stage::Lowered,
                                  unsigned ranks = 0);

  /// The module, and what a tool adds. No pass may overwrite them.
  InputFiles inputs;

private:
  /// Null after an error.
  mlir::OwningOpRef<mlir::ModuleOp> parse(llvm::StringRef path);
  /// The line that reportError() would write.
  std::string formatError(llvm::StringRef message);

  llvm::StringRef tool;
  DiagnosticFormat format;
  mlir::MLIRContext context;
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::unique_ptr<ModuleInfo> moduleInfo;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_FRONTEND_H
