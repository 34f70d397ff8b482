// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// dtopt-run compiles a module into a shared library, then becomes the launcher
// of the ranks that load it.

#ifndef DTOPT_TOOLS_RUN_DRIVER_H
#define DTOPT_TOOLS_RUN_DRIVER_H

#include "InputFiles.h"
#include "RunOptions.h"
#include "llvm/Support/WithColor.h"

#include <optional>

namespace dtopt {

inline llvm::raw_ostream &complain() {
  return llvm::WithColor::error(llvm::errs(), "dtopt-run");
}

struct CompiledModule {
  /// A path that lasts as long as this process does, also through exec.
  std::string library;
  /// cpu, cuda or xpu.
  std::string device;
  int64_t worldSize;
};

/// Also checks `options` against the module, and fills in the default program.
std::optional<CompiledModule>
compile(llvm::StringRef path, llvm::StringRef pipeline, RunOptions &options);

/// Adds the files that the run reads to `inputs`. Gives an error message if it
/// would overwrite any.
std::optional<std::string>
protectInputs(InputFiles &inputs, const RunOptions &options, int64_t worldSize);

/// Whether mpirun or a scheduler has started this process as one rank of a job.
bool isInsideJob();

/// Returns in a new process, which others watch so that it leaves nothing
/// behind however it ends. No thread may have started.
void supervise(const RunOptions &options);

/// Replaces this process with its rank, or with an mpirun of all ranks. It
/// returns only if that fails.
void launch(const char *self, const CompiledModule &module,
            const RunOptions &options);

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_DRIVER_H
