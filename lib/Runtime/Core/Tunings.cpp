// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Keeps all tunings' settings in one buffer, which kernels read.

#include "Tunings.h"

namespace dtopt::runtime {

Tunings::Tunings(const Memory &memory, size_t params)
    : memory(memory), byParam(params, DTOPT_NONE),
      one(memory.copyForProgram(std::vector{1.0})) {}

void Tunings::assign(const int64_t *numbers,
                     std::span<const Rule *const> rules) {
  std::vector<int64_t> chosen(rules.size(), DTOPT_NONE);
  std::unordered_map<int64_t, Tuning> found;
  std::vector<double> copied;
  for (size_t param = 0; param < rules.size(); ++param) {
    const Rule *rule = rules[param];
    int64_t number = numbers[param];
    if (!rule || number == DTOPT_NONE)
      continue;
    if (number < 0 || number >= std::ssize(rules))
      fail("a tuning is -1, or from 0 to ", rules.size() - 1, ", and not ",
           number);
    auto [entry, isNew] = found.try_emplace(number, rule, copied.size());
    if (entry->second.rule != rule)
      fail("tuning ", number, " has parameters of @",
           entry->second.rule->describe().name, " and of @",
           rule->describe().name, "; give each optimizer its own");
    if (std::span<const double> own = valuesOf(*rule, DTOPT_NONE); isNew)
      copied.insert(copied.end(), own.begin(), own.end());
    chosen[param] = number;
  }
  forKernels = memory.copyForProgram(copied);
  byParam = std::move(chosen);
  held = std::move(found);
  values = std::move(copied);
  factors = nullptr;
}

void Tunings::change(std::span<const dtopt_setting_change> changes) {
  std::vector<double> changed = values;
  for (auto [number, setting, value] : changes) {
    auto entry = held.find(number);
    if (entry == held.end())
      fail("this rank trains no parameter of tuning ", number);
    if (!setting)
      fail("a change of tuning ", number, " names no setting");
    auto [rule, first] = entry->second;
    changed[first + rule->indexFor(setting, value)] = value;
  }
  if (changed == values)
    return;
  memory.writeForProgram(forKernels.get(), changed.data(),
                         std::ssize(std::as_bytes(std::span(changed))));
  values = std::move(changed);
}

std::span<const double> Tunings::valuesOf(const Rule &rule,
                                          int64_t tuning) const {
  const dtopt_rule &own = rule.describe();
  return {tuning == DTOPT_NONE ? own.settings
                               : values.data() + held.at(tuning).first,
          own.setting_count};
}

dtopt_list Tunings::settingsOf(const Rule &rule, int64_t tuning) const {
  dtopt_list list = rule.settings();
  if (tuning != DTOPT_NONE)
    list.items =
        static_cast<double *>(forKernels.get()) + held.at(tuning).first;
  return list;
}

const double *Tunings::rateFactorOf(int64_t tuning) const {
  return factors && tuning != DTOPT_NONE ? factors + tuning
                                         : static_cast<double *>(one.get());
}

} // namespace dtopt::runtime
