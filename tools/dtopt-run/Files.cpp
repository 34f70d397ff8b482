// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the files that a run would read and write. Their paths are patterns.

#include "Driver.h"

#include "llvm/ADT/StringExtras.h"

#include <glob.h>

using llvm::StringRef;

namespace dtopt {
namespace {

/// A placeholder in a path, and the numbers that the run puts there.
struct Placeholder {
  StringRef name;
  std::function<bool(uint64_t)> takes;
};

} // namespace

/// Whether filling in `pattern` can give `path`.
static bool matchesPattern(StringRef pattern, StringRef path,
                           llvm::ArrayRef<Placeholder> placeholders) {
  const Placeholder *first = nullptr;
  size_t at = std::string::npos;
  for (const Placeholder &one : placeholders)
    if (size_t found = pattern.find(one.name); found < at)
      std::tie(first, at) = std::pair(&one, found);
  if (!first)
    return pattern == path;
  for (StringRef digits = path.substr(at).take_while(llvm::isDigit);
       !digits.empty(); digits = digits.drop_back())
    if (uint64_t number = 0;
        llvm::to_integer(digits, number, 10) && first->takes(number) &&
        matchesPattern(llvm::join(llvm::split(pattern, first->name),
                                  std::to_string(number)),
                       path, placeholders))
      return true;
  return false;
}

/// It searches the folders, since a run may be given billions of steps.
static std::vector<std::string>
findExisting(const std::string &pattern,
             llvm::ArrayRef<Placeholder> placeholders) {
  std::string wildcards;
  for (StringRef rest = pattern; !rest.empty();) {
    if (llvm::any_of(placeholders, [&](const Placeholder &one) {
          return rest.consume_front(one.name);
        })) {
      wildcards += "[0-9]*";
      continue;
    }
    if (StringRef("*?[\\").contains(rest.front()))
      wildcards += '\\';
    wildcards += rest.front();
    rest = rest.drop_front();
  }
  std::vector<std::string> paths;
  glob_t found{};
  if (glob(wildcards.c_str(), 0, nullptr, &found) == 0)
    for (const char *path : llvm::ArrayRef(found.gl_pathv, found.gl_pathc))
      if (matchesPattern(pattern, path, placeholders))
        paths.emplace_back(path);
  globfree(&found);
  return paths;
}

std::optional<std::string> protectInputs(InputFiles &inputs,
                                         const RunOptions &options,
                                         int64_t worldSize) {
  Placeholder rank{"{rank}", [&](uint64_t number) {
                     return std::cmp_less(number, worldSize);
                   }};
  Placeholder stepRead{"{step}", [&](uint64_t step) {
                         return step == 0 || step < options.steps;
                       }};
  Placeholder stepSaved{"{step}", [&](uint64_t step) {
                          return step == options.steps ||
                                 (options.saveEvery != 0 && step > 0 &&
                                  step < options.steps &&
                                  step % options.saveEvery == 0);
                        }};
  auto check = [&](const llvm::cl::opt<std::string> &option,
                   const Placeholder &placeholder) {
    std::vector<Output> outputs;
    for (std::string &path : findExisting(option, placeholder))
      outputs.push_back({("--" + option.ArgStr).str(), std::move(path)});
    return inputs.findOverwrite(outputs);
  };
  // To the ranks, "-" is a file like any other.
  auto add = [&](const std::string &path) {
    inputs.add(path == "-" ? "./-" : path);
  };
  llvm::for_each(findExisting(options.inputs, {rank, stepRead}), add);
  // A save may replace the checkpoint that the run goes on from.
  if (std::optional<std::string> problem = check(options.save, stepSaved))
    return problem;
  add(options.resume);
  if (std::optional<std::string> problem = check(options.outputs, rank))
    return problem;
  return check(options.profile, rank);
}

} // namespace dtopt
