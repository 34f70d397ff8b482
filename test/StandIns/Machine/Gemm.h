// Batched products of column-major matrices in device memory.

#ifndef DTOPT_TEST_STANDINS_MACHINE_GEMM_H
#define DTOPT_TEST_STANDINS_MACHINE_GEMM_H

#include "Machine/Numbers.h"
#include "Machine/Stream.h"

#include <optional>

namespace dtopt::standin {

/// c[m, n] = alpha * a[m, k] * b[k, n] + beta * c + bias[m]
struct Gemm {
  struct Operand {
    Address address;
    Type type;
    /// In elements: from one column, and from one matrix, to the next.
    int64_t leading, stride;
    bool isTransposed = false;
  };

  int64_t m, n, k, batch;
  Operand a, b, c;
  double alpha, beta;
  /// Of f32, or 0 for none.
  Address bias = 0;
  /// What is kept of each f32 element of `a` and `b`: so many significant bits,
  /// or, if not 0, an integer of so many, scaled to its matrix's largest.
  int floatBits = 24, integerBits = 0;
  /// What beta multiplies, if that is not `c` itself.
  std::optional<Operand> addend = {};
};

/// Checks the layout of the operands. It computes in f64 if `c` is, else in
/// f32.
Work workOf(const Gemm &gemm);

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_GEMM_H
