// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Hyperparameters for a subset of parameters, as in a framework's groups.

#ifndef DTOPT_LIB_RUNTIME_CORE_TUNINGS_H
#define DTOPT_LIB_RUNTIME_CORE_TUNINGS_H

#include "Rule.h"

namespace dtopt::runtime {

/// The settings and rates that some of a rule's parameters have apart from the
/// rest. DTOPT_NONE stands for a rule's own.
class Tunings {
public:
  Tunings(const Memory &memory, size_t params);

  /// `rules` has null for a parameter that this rank does not train. A refusal
  /// of either of these two changes nothing.
  void assign(const int64_t *numbers, std::span<const Rule *const> rules);
  void change(std::span<const dtopt_setting_change> changes);
  void scaleRates(const double *given) { factors = given; }

  int64_t of(int64_t param) const { return byParam[param]; }
  std::span<const double> valuesOf(const Rule &rule, int64_t tuning) const;
  // These two are in program memory.
  dtopt_list settingsOf(const Rule &rule, int64_t tuning) const;
  const double *rateFactorOf(int64_t tuning) const;

private:
  struct Tuning {
    const Rule *rule;
    /// Where its settings start.
    size_t first;
  };

  const Memory &memory;
  std::vector<int64_t> byParam;
  /// Those that this rank has a parameter of.
  std::unordered_map<int64_t, Tuning> held;
  std::vector<double> values;
  Buffer forKernels, one;
  const double *factors = nullptr;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_TUNINGS_H
