// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Batched GEMMs in the host's memory.

#ifndef DTOPT_LIB_RUNTIME_CPU_GEMM_H
#define DTOPT_LIB_RUNTIME_CPU_GEMM_H

#include "dtopt-c/Backend.h"

namespace dtopt::runtime {

/// Over BLAS, on f32 or f64; bf16 is widened to f32. It computes one triangle
/// of a symmetric result.
void gemmOnHost(const dtopt_product &product);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_GEMM_H
