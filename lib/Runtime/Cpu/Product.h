#ifndef DTOPT_LIB_RUNTIME_CPU_PRODUCT_H
#define DTOPT_LIB_RUNTIME_CPU_PRODUCT_H

#include "dtopt-c/Backend.h"

namespace dtopt::runtime {

/// Over BLAS, on f32 or f64. It computes one triangle of a symmetric result.
void multiplyOnHost(const dtopt_product &product);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_PRODUCT_H
