// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Batched GEMMs on a GPU, through cuBLASLt.

#ifndef DTOPT_LIB_RUNTIME_CUDA_GEMM_H
#define DTOPT_LIB_RUNTIME_CUDA_GEMM_H

#include "Libraries.h"
#include "dtopt-c/Backend.h"

#include <array>
#include <functional>
#include <map>

namespace dtopt::runtime::cuda {

/// Caches cuBLASLt's descriptors and its choice of a kernel. cuBLASLt needs no
/// copy of an addend.
class Gemm {
public:
  void prepare(const std::function<void *(size_t)> &allocate);
  void run(const dtopt_product &product, Handle stream);
  void destroy();

private:
  /// One operand of a batch, as cuBLAS sees it: column-major.
  struct Layout {
    int64_t rows, columns, leading, stride;
    uint32_t alignment;

    auto operator<=>(const Layout &) const = default;
  };
  /// All that the choice of a kernel depends on.
  struct Problem {
    dtopt_dtype type;
    int32_t batch, operationA, operationB;
    /// A, B, the addend C and the result D.
    std::array<Layout, 4> layouts;

    auto operator<=>(const Problem &) const = default;
  };
  struct Descriptors {
    Handle matmul = nullptr, preference = nullptr;
    std::array<Handle, 4> layouts = {};
    BlasHeuristic chosen = {};
    bool hasKernel = false;
  };

  const Descriptors &describe(const Problem &problem);
  /// Makes the first `columns` of some rows of the result.
  void runStrip(const dtopt_product &product, int64_t top, int64_t rows,
                int64_t columns, Handle stream);

  Handle handle = nullptr;
  void *workspace = nullptr;
  std::map<Problem, Descriptors> known;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_GEMM_H
