// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compares a tool's outputs with its inputs by file identity, not by name.

#include "InputFiles.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Regex.h"

#include <unistd.h>

using llvm::StringRef;
namespace fs = llvm::sys::fs;

namespace dtopt {

/// MLIR shows the options of nested passes only as text: `pass{a=1 b={x y}}`.
std::vector<Output> findOutputs(const mlir::OpPassManager &passes) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  passes.printAsTextualPipeline(stream);
  llvm::Regex start("[{ ]((filename|path|plan)=)"), end(" [a-z-]+=|}[,)]|}$");
  std::vector<Output> outputs;
  llvm::SmallVector<StringRef> key, after;
  for (StringRef rest = text; start.match(rest, &key);) {
    rest = rest.drop_front(key[0].end() - rest.begin());
    if (!end.match(rest, &after))
      break;
    StringRef path = rest.take_front(after[0].begin() - rest.begin());
    if (path.contains(' ') && path.starts_with('{'))
      path = path.drop_front().drop_back();
    outputs.push_back({key[1].str(), path.str()});
  }
  return outputs;
}

void InputFiles::add(StringRef path) {
  fs::file_status status;
  if (!(path == "-" ? fs::status(STDIN_FILENO, status)
                    : fs::status(path, status)) &&
      fs::is_regular_file(status))
    names.emplace(status.getUniqueID(),
                  path == "-" ? "on standard input" : path);
}

std::optional<std::string>
InputFiles::findOverwrite(const std::vector<Output> &outputs) const {
  if (fs::file_status status; !fs::status(STDOUT_FILENO, status) &&
                              names.contains(status.getUniqueID()))
    return "standard output would overwrite the input " +
           names.at(status.getUniqueID()) + "; send it to another file";
  for (const Output &output : outputs)
    if (fs::UniqueID id;
        !fs::getUniqueID(output.path, id) && names.contains(id))
      return output.option + " would overwrite the input " + names.at(id) +
             "; choose another path than " + output.path;
  return std::nullopt;
}

} // namespace dtopt
