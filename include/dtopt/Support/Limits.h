// The largest inputs that dtopt takes. They keep all size arithmetic within 64
// bits.

#ifndef DTOPT_SUPPORT_LIMITS_H
#define DTOPT_SUPPORT_LIMITS_H

#include <cstdint>

namespace dtopt {

constexpr int64_t kMaxRanks = int64_t{1} << 24;
/// In one tensor, and in all parameters together.
constexpr int64_t kMaxElements = int64_t{1} << 48;
/// BLAS counts rows and columns in 32 bits.
constexpr int64_t kMaxMatrixSide = INT32_MAX;
/// That Muon treats on their own, in one module.
constexpr int64_t kMaxMatrices = int64_t{1} << 24;
constexpr int64_t kMaxNewtonSchulzSteps = 1000;

} // namespace dtopt

#endif // DTOPT_SUPPORT_LIMITS_H
