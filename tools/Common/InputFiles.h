// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What keeps a tool from overwriting its own input.

#ifndef DTOPT_TOOLS_COMMON_INPUTFILES_H
#define DTOPT_TOOLS_COMMON_INPUTFILES_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/FileSystem/UniqueID.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace dtopt {

/// A file that a tool writes, and the option that names it.
struct Output {
  std::string option, path;
};

/// The files that passes are told to write.
std::vector<Output> findOutputs(const mlir::OpPassManager &passes);

/// The regular files that a tool reads, whatever names lead to them.
class InputFiles {
public:
  /// "-" is standard input.
  void add(llvm::StringRef path);
  /// An error message if standard output, or one of `outputs`, is one of them.
  std::optional<std::string>
  findOverwrite(const std::vector<Output> &outputs) const;

private:
  std::map<llvm::sys::fs::UniqueID, std::string> names;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_INPUTFILES_H
