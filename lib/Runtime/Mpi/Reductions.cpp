// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Defines each operator for each element type, and creates it on first use.

#include "Reductions.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <limits>

namespace dtopt::runtime::mpi {

template <dtopt_reduction Reduction, typename T>
static T combine(T a, T b) {
  if constexpr (std::is_same_v<T, Boolean>) {
    // As in PyTorch, the sum of booleans is "or".
    return (Reduction == DTOPT_SUM || Reduction == DTOPT_MAX ? a | b : a & b) &
           1;
  } else if constexpr (Reduction == DTOPT_SUM || Reduction == DTOPT_PROD) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a signed number.
    auto x = static_cast<Wrapping>(a), y = static_cast<Wrapping>(b);
    return static_cast<T>(Reduction == DTOPT_SUM ? x + y : x * y);
  } else {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a) || std::isnan(b))
        return std::numeric_limits<T>::quiet_NaN();
      if (a == b)
        return std::signbit(a) == (Reduction == DTOPT_MIN) ? a : b;
    }
    return Reduction == DTOPT_MIN ? std::min(a, b) : std::max(a, b);
  }
}

template <dtopt_reduction Reduction, typename T>
static void combineAll(void *input, void *inout, int *count, MPI_Datatype *) {
  const auto *from = static_cast<const T *>(input);
  auto *into = static_cast<T *>(inout);
  std::transform(from, from + *count, into, into, combine<Reduction, T>);
}

Reductions::~Reductions() {
  for (auto &[key, op] : operators)
    MPI_Op_free(&op);
}

MPI_Op Reductions::get(dtopt_dtype type, dtopt_reduction reduction) {
  if (auto known = operators.find({type, reduction}); known != operators.end())
    return known->second;
  auto *function =
      visitWire(type, [&]<typename Element>() -> MPI_User_function * {
        using T = Widened<Element>;
        switch (reduction) {
        case DTOPT_PROD:
          return combineAll<DTOPT_PROD, T>;
        case DTOPT_MIN:
          return combineAll<DTOPT_MIN, T>;
        case DTOPT_MAX:
          return combineAll<DTOPT_MAX, T>;
        default:
          return combineAll<DTOPT_SUM, T>;
        }
      });
  MPI_Op op = MPI_OP_NULL;
  checkMpi(MPI_Op_create(function, /*commute=*/1, &op));
  return operators[{type, reduction}] = op;
}

} // namespace dtopt::runtime::mpi
