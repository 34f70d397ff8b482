#ifndef DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H
#define DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H

#include "Backend.h"
#include "dtopt/Support/MatrixPlan.h"

namespace dtopt::runtime {

/// The iteration, as products that any device can make.
struct NewtonSchulz {
  /// (a, b, c) for each step.
  std::vector<std::array<double, 3>> coefficients;
  /// How many steps each Gram matrix serves.
  std::vector<int64_t> runs;
  dtopt_dtype type, precision;
  /// The group over which the operands are spread, or null.
  void *team;

  /// The two places in a workspace that can hold a batch of operands.
  struct Places {
    void *full, *free;
  };
  /// `workspace` has the room that MatrixPlan::scratch gives. Operands start in
  /// the full place.
  Places placesIn(void *workspace, Operand operand, int64_t batch) const;
  /// Gives the places with the results in the full one.
  Places run(Backend &backend, Operand operand, int64_t batch,
             void *workspace) const;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H
