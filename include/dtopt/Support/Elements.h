// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// C++ types for the runtime's element types.

#ifndef DTOPT_SUPPORT_ELEMENTS_H
#define DTOPT_SUPPORT_ELEMENTS_H

#include "dtopt/Support/Float8.h"

#include <bit>
#include <cmath>
#include <type_traits>

namespace dtopt {

using Half = _Float16;
/// An i1. Unlike a bool, it may hold any byte of a file.
using Boolean = char8_t;

/// Conversions round to nearest even.
class BFloat16 {
public:
  BFloat16() = default;
  explicit BFloat16(float value) {
    auto word = std::bit_cast<uint32_t>(value);
    word = std::isnan(value) ? word | 0x400000U
                             : word + 0x7fffU + (word >> 16 & 1U);
    bits = word >> 16;
  }
  explicit BFloat16(double value) : BFloat16(roundToOdd(value)) {}
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  explicit operator double() const { return static_cast<float>(*this); }

private:
  /// Rounding twice gives the result of rounding once if the first is to odd.
  static float roundToOdd(double value) {
    auto nearest = static_cast<float>(value);
    if (nearest == value || !std::isfinite(nearest))
      return nearest;
    auto word = std::bit_cast<uint32_t>(nearest);
    word -= std::abs(nearest) > std::abs(value) ? 1 : 0;
    return std::bit_cast<float>(word | 1U);
  }

  uint16_t bits;
};

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// The type in which arithmetic on `T` is done.
template <typename T>
using Widened =
    std::conditional_t<!std::is_integral_v<T> && sizeof(T) < sizeof(float),
                       float, T>;

constexpr bool isFloat(dtopt_dtype type) {
  return type <= DTOPT_F64 || isFloat8(type);
}

constexpr bool isUnsigned(dtopt_dtype type) {
  return type >= DTOPT_UI8 && type <= DTOPT_UI64;
}

constexpr dtopt_dtype computeTypeFor(dtopt_dtype param) {
  return param == DTOPT_F64 ? DTOPT_F64 : DTOPT_F32;
}

/// Calls `visitor.operator()<T>()` with the C++ type of a float `type` of 16
/// bits or more.
template <typename Visitor>
auto visitFloat(dtopt_dtype type, const Visitor &visitor) {
  switch (type) {
  case DTOPT_F16:
    return visitor.template operator()<Half>();
  case DTOPT_BF16:
    return visitor.template operator()<BFloat16>();
  case DTOPT_F32:
    return visitor.template operator()<float>();
  default:
    return visitor.template operator()<double>();
  }
}

/// The same for any `type` that a transfer can have.
template <typename Visitor>
auto visitWire(dtopt_dtype type, const Visitor &visitor) {
  switch (type) {
  case DTOPT_I1:
    return visitor.template operator()<Boolean>();
  case DTOPT_I8:
    return visitor.template operator()<int8_t>();
  case DTOPT_I32:
    return visitor.template operator()<int32_t>();
  case DTOPT_I64:
    return visitor.template operator()<int64_t>();
  default:
    return visitFloat(type, visitor);
  }
}

/// The same for any `type`.
template <typename Visitor>
auto visitElement(dtopt_dtype type, const Visitor &visitor) {
  switch (type) {
  case DTOPT_I16:
    return visitor.template operator()<int16_t>();
  case DTOPT_UI8:
    return visitor.template operator()<uint8_t>();
  case DTOPT_UI16:
    return visitor.template operator()<uint16_t>();
  case DTOPT_UI32:
    return visitor.template operator()<uint32_t>();
  case DTOPT_UI64:
    return visitor.template operator()<uint64_t>();
  case DTOPT_F8E3M4:
    return visitor.template operator()<Float8<DTOPT_F8E3M4>>();
  case DTOPT_F8E4M3:
    return visitor.template operator()<Float8<DTOPT_F8E4M3>>();
  case DTOPT_F8E4M3B11FNUZ:
    return visitor.template operator()<Float8<DTOPT_F8E4M3B11FNUZ>>();
  case DTOPT_F8E4M3FN:
    return visitor.template operator()<Float8<DTOPT_F8E4M3FN>>();
  case DTOPT_F8E4M3FNUZ:
    return visitor.template operator()<Float8<DTOPT_F8E4M3FNUZ>>();
  case DTOPT_F8E5M2:
    return visitor.template operator()<Float8<DTOPT_F8E5M2>>();
  case DTOPT_F8E5M2FNUZ:
    return visitor.template operator()<Float8<DTOPT_F8E5M2FNUZ>>();
  case DTOPT_F8E8M0FNU:
    return visitor.template operator()<Float8<DTOPT_F8E8M0FNU>>();
  default:
    return visitWire(type, visitor);
  }
}

inline int64_t sizeOf(dtopt_dtype type) {
  return visitElement(type, []<typename T>() { return int64_t{sizeof(T)}; });
}

inline const char *nameOf(dtopt_dtype type) {
  constexpr const char *kNames[] = {"f16",           "bf16",       "f32",
                                    "f64",           "i1",         "i8",
                                    "i32",           "i64",        "i16",
                                    "ui8",           "ui16",       "ui32",
                                    "ui64",          "f8E3M4",     "f8E4M3",
                                    "f8E4M3B11FNUZ", "f8E4M3FN",   "f8E4M3FNUZ",
                                    "f8E5M2",        "f8E5M2FNUZ", "f8E8M0FNU"};
  return kNames[type];
}

/// The address of element `index` of an array of `type`.
inline void *elementAt(void *array, dtopt_dtype type, int64_t index) {
  return static_cast<char *>(array) + index * sizeOf(type);
}
inline const void *elementAt(const void *array, dtopt_dtype type,
                             int64_t index) {
  return static_cast<const char *>(array) + index * sizeOf(type);
}

} // namespace dtopt

#endif // DTOPT_SUPPORT_ELEMENTS_H
