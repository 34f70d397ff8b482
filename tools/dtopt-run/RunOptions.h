// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The options that dtopt-run passes on to its ranks.

#ifndef DTOPT_TOOLS_RUN_RUNOPTIONS_H
#define DTOPT_TOOLS_RUN_RUNOPTIONS_H

#include "llvm/Support/CommandLine.h"

#include <string>
#include <vector>

namespace dtopt {

struct RunOptions {
  RunOptions();

  /// The same options as one word each, so that no launcher can misread a
  /// value.
  std::vector<std::string> toArguments() const;

  llvm::cl::OptionCategory category;
  llvm::cl::list<std::string> programs, settings;
  llvm::cl::opt<unsigned> steps, saveEvery;
  llvm::cl::opt<std::string> inputs, outputs, save, resume, profile;
  llvm::cl::list<unsigned> profiledRanks;
  llvm::cl::opt<std::string> timeLimit;
  llvm::cl::opt<bool> checks;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RUNOPTIONS_H
