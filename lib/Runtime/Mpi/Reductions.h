// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reduction operators for MPI that keep replicas bitwise equal.

#ifndef DTOPT_LIB_RUNTIME_MPI_REDUCTIONS_H
#define DTOPT_LIB_RUNTIME_MPI_REDUCTIONS_H

#include "Group.h"

#include <map>

namespace dtopt::runtime::mpi {

/// MPI's own operators may depend on the order of their operands (min and max
/// of NaN or signed zeros) or saturate (Open MPI's vectorized i8 sum). These
/// give every member the same bits.
class Reductions {
public:
  Reductions() = default;
  Reductions(const Reductions &) = delete;
  Reductions &operator=(const Reductions &) = delete;
  ~Reductions();

  /// For any type but f16 and bf16. A mean's operator is the sum.
  MPI_Op get(dtopt_dtype type, dtopt_reduction reduction);

private:
  std::map<std::pair<dtopt_dtype, dtopt_reduction>, MPI_Op> operators;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_REDUCTIONS_H
