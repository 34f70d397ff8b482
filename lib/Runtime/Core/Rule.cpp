// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Validates a changed setting, and copies it to where kernels read it.

#include "Rule.h"

#include <algorithm>
#include <cmath>

namespace dtopt::runtime {

Rule::Rule(const Memory &memory, const Manifest &manifest,
           const dtopt_rule_record &record)
    : memory(memory),
      declared(manifest.read<dtopt_setting_record>(record.settings)) {
  for (dtopt_span name : manifest.read<dtopt_span>(record.state_names))
    stateNames.push_back(manifest.text(name));
  for (const dtopt_setting_record &setting : declared) {
    settingNames.push_back(manifest.text(setting.name));
    values.push_back(setting.value);
  }
  forKernels = memory.copyForProgram(values);
  description = {.name = manifest.text(record.name),
                 .kind = manifest.text(record.kind),
                 .state_count = stateNames.size(),
                 .state_names = stateNames.data(),
                 .setting_count = values.size(),
                 .setting_names = settingNames.data(),
                 .settings = values.data()};
}

size_t Rule::indexFor(std::string_view name, double value) const {
  size_t index = std::ranges::find(settingNames, name) - settingNames.begin();
  if (index == values.size()) {
    std::string known;
    for (const char *other : settingNames)
      known += std::string(known.empty() ? "" : ", ") + other;
    fail("@", description.name, " has no setting '", name, "'; it has ",
         known.empty() ? "none" : known);
  }
  double limit = declared[index].limit;
  bool isInRange = value >= 0 && value < limit;
  if (!isInRange && declared[index].is_signed == 0)
    fail(name, " of @", description.name, " must lie in [0, ", limit,
         "), and is ", value);
  if (std::isnan(value))
    fail(name, " of @", description.name, " is NaN");
  return index;
}

void Rule::set(std::string_view name, double value) {
  size_t index = indexFor(name, value);
  if (value == values[index])
    return;
  memory.writeForProgram(static_cast<double *>(forKernels.get()) + index,
                         &value, sizeof(value));
  values[index] = value;
}

} // namespace dtopt::runtime
