#ifndef DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H
#define DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H

#include "dtopt-c/Backend.h"
#include "dtopt/Support/MatrixLayout.h"

namespace dtopt::runtime {

/// The iteration, as products that any device can make.
struct NewtonSchulz {
  /// (a, b, c) for each step.
  std::vector<double> coefficients;
  dtopt_dtype type, precision;

  /// Iterates the `batch` matrices at the start of `workspace`, which has the
  /// room that MatrixLayout::scratch gives. Gives the place of the results.
  void *run(const dtopt_device &device, MatrixShape shape, int64_t batch,
            void *workspace) const;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_NEWTONSCHULZ_H
