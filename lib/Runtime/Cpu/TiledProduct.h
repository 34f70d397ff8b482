// dtopt's own products, which exist only on x86-64.

#ifndef DTOPT_LIB_RUNTIME_CPU_TILEDPRODUCT_H
#define DTOPT_LIB_RUNTIME_CPU_TILEDPRODUCT_H

#include "dtopt-c/Backend.h"

namespace dtopt::runtime {

/// Makes portable products, and those that OpenBLAS would make more slowly. It
/// returns false for the others.
bool multiplyInTiles(const dtopt_product &product);

/// See dtopt_device.
int32_t identifyArithmetic();

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_TILEDPRODUCT_H
