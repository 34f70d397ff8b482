// What dtopt-compile and dtopt-run share: the way from a file to a shared
// library.

#ifndef DTOPT_TOOLS_COMMON_FRONTEND_H
#define DTOPT_TOOLS_COMMON_FRONTEND_H

#include "dtopt/Dialect/Model.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Target/ObjectFile.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

namespace dtopt {

enum class DiagnosticFormat : uint8_t { Text, Json };

/// Each method reports its own faults.
class Frontend {
public:
  /// `self` is the tool's argv[0].
  Frontend(llvm::StringRef tool, const char *self,
           DiagnosticFormat format = DiagnosticFormat::Text);

  /// An error that concerns no place in the module.
  mlir::InFlightDiagnostic complain();

  mlir::LogicalResult load(llvm::StringRef path);
  /// That of the input, until the pipeline runs.
  const Model &getModel() const { return *model; }
  mlir::ModuleOp getModule() const { return *module; }
  mlir::LogicalResult runPipeline(llvm::StringRef options,
                                  Stage until = Stage::Lowered);
  /// Gives the bytes of a library that needs libdtopt_runtime, or null.
  std::unique_ptr<llvm::MemoryBuffer> link(const CodeOptions &options,
                                           llvm::StringRef soname);

private:
  const char *self;
  mlir::MLIRContext context;
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::unique_ptr<Model> model;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_FRONTEND_H
