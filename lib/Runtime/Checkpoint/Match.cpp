// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compares two headers by parameter, so that an error can name one.

#include "Match.h"

#include "Error.h"

#include <algorithm>

namespace dtopt::runtime::checkpoint {
namespace {

/// What a header says about one parameter.
struct Summary {
  int64_t instances = 0;
  /// Empty if it is frozen.
  std::string_view rule;
  /// Of all but the master copy, sorted.
  std::vector<std::string_view> keys;

  bool has(std::string_view key) const {
    return std::ranges::binary_search(keys, key);
  }
};

using Summaries = std::map<std::string_view, Summary>;

} // namespace

static Summaries summarize(const Header &header) {
  Summaries summaries;
  for (const auto &[key, tensor] : header.tensors) {
    std::string_view name = nameInKey(key);
    Summary &summary = summaries[name];
    if (auto rule = header.metadata.find(ruleKey(std::string(name)));
        rule != header.metadata.end())
      summary.rule = rule->second;
    size_t slash = key.find('/');
    summary.instances += slash == std::string::npos ? 1 : 0;
    if (slash == std::string::npos || key.substr(slash) != "/master")
      summary.keys.push_back(key);
  }
  return summaries;
}

static void expectNames(const Summaries &all, const Summaries &among,
                        const char *subject) {
  std::vector<std::string_view> missing;
  for (const auto &[name, summary] : all)
    if (!among.contains(name))
      missing.push_back(name);
  if (missing.size() > 1)
    fail(subject, " has no parameter '", missing.front(), "', and lacks ",
         missing.size() - 1, " more");
  if (!missing.empty())
    fail(subject, " has no parameter '", missing.front(), "'");
}

static void compare(std::string_view name, const Summary &stored,
                    const Summary &wanted) {
  if (stored.instances != wanted.instances)
    fail("'", name, "' has ", stored.instances, " in the file and ",
         wanted.instances,
         " in the job, counting the sets of replicas that each have a tensor "
         "of their own");
  bool areBothTrained = !stored.rule.empty() && !wanted.rule.empty();
  if (areBothTrained && stored.rule != wanted.rule)
    fail("'", name, "' has the rule ", stored.rule, " in the file and ",
         wanted.rule, " in the job");
  for (std::string_view key : wanted.keys)
    if (!stored.has(key) &&
        (areBothTrained || key.find('/') == std::string::npos))
      fail("the file has no '", key, "'");
  for (std::string_view key : stored.keys)
    if (!wanted.has(key) && areBothTrained)
      fail("the job's rule has no place for '", key, "'");
}

static std::string formOf(const Header &header, const std::string &key) {
  Tensor tensor = header.tensors.at(key);
  if (auto type = header.metadata.find(typeKey(key));
      type != header.metadata.end())
    tensor.type += " (" + type->second + ")";
  return tensor.describe();
}

void checkMatch(const Header &stored, const Header &wanted) {
  auto inFile = summarize(stored), inJob = summarize(wanted);
  expectNames(inJob, inFile, "the file");
  expectNames(inFile, inJob, "the job");
  for (const auto &[name, summary] : inJob)
    compare(name, inFile.at(name), summary);
  for (const auto &[key, tensor] : wanted.tensors)
    if (stored.tensors.contains(key) &&
        formOf(stored, key) != formOf(wanted, key))
      fail("'", key, "' is ", formOf(stored, key), " in the file and ",
           formOf(wanted, key), " in the job");
}

} // namespace dtopt::runtime::checkpoint
