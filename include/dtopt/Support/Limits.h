// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The largest inputs that dtopt takes. They keep all size arithmetic within 64
// bits, and bound the compiler's stack, memory and time. docs/diagnostics.md
// lists them.

#ifndef DTOPT_SUPPORT_LIMITS_H
#define DTOPT_SUPPORT_LIMITS_H

#include <cstdint>

namespace dtopt {

constexpr int64_t kMaxRanks = int64_t{1} << 24;
/// Of a mesh, and of a tensor.
constexpr int64_t kMaxDimensions = 64;
/// In one tensor, and in all parameters together.
constexpr int64_t kMaxElements = int64_t{1} << 48;
/// LLVM has a value for each element of a vector.
constexpr int64_t kMaxVectorElements = int64_t{1} << 15;
/// BLAS counts rows and columns in 32 bits.
constexpr int64_t kMaxMatrixSide = INT32_MAX;
/// The matrices that update rules treat separately, in one module.
constexpr int64_t kMaxMatrices = int64_t{1} << 22;
/// The cut dimensions after the first, if kernels need an element's index.
constexpr int64_t kMaxGaps = 2;
constexpr int64_t kMaxRuleOps = 2000;
/// Regions and calls inside each other, and brackets in a module's text.
constexpr int64_t kMaxNesting = 1000;
/// The coordinates of the ranks that the membership checks sample, added up.
constexpr int64_t kMaxCheckedCoordinates = int64_t{1} << 26;
/// The buckets that each gradient op acts on, added up.
constexpr int64_t kMaxBucketUses = int64_t{1} << 23;

} // namespace dtopt

#endif // DTOPT_SUPPORT_LIMITS_H
