// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// An update rule's hyperparameters at run time.

#ifndef DTOPT_LIB_RUNTIME_CORE_RULE_H
#define DTOPT_LIB_RUNTIME_CORE_RULE_H

#include "Manifest.h"
#include "Memory.h"
#include "dtopt-c/Runtime.h"

namespace dtopt::runtime {

/// An optimizer of the module, and its present settings.
class Rule {
public:
  Rule(const Memory &memory, const Manifest &manifest,
       const dtopt_rule_record &record);
  Rule(const Rule &) = delete;
  Rule &operator=(const Rule &) = delete;

  const dtopt_rule &describe() const { return description; }
  /// In program memory.
  dtopt_list settings() const { return {forKernels.get(), std::ssize(values)}; }
  /// A setting's index. It fails if `value` is out of its range.
  size_t indexFor(std::string_view name, double value) const;
  void set(std::string_view name, double value);

private:
  const Memory &memory;
  std::vector<const char *> stateNames, settingNames;
  std::vector<dtopt_setting_record> declared;
  std::vector<double> values;
  Buffer forKernels;
  dtopt_rule description;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_RULE_H
