// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The 8-bit floats. They convert as in ml_dtypes.

#ifndef DTOPT_SUPPORT_FLOAT8_H
#define DTOPT_SUPPORT_FLOAT8_H

#include "dtopt-c/Types.h"

#include <algorithm>
#include <cmath>

namespace dtopt {

constexpr bool isFloat8(dtopt_dtype type) {
  return type >= DTOPT_F8E3M4 && type <= DTOPT_F8E8M0FNU;
}

struct Float8Format {
  enum class Kind : uint8_t {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// No infinity. A magnitude of all ones is NaN.
    Finite,
    /// No infinity. What would be -0 is NaN.
    OneZero,
    /// Only an exponent: no sign, zero or infinity. All ones is NaN.
    PowerOfTwo
  };
  static constexpr int kSign = 0x80;

  static constexpr Float8Format of(dtopt_dtype type) {
    using enum Kind;
    constexpr Float8Format kFormats[] = {
        {4, 3, Ieee},    {3, 7, Ieee},  {3, 11, OneZero}, {3, 7, Finite},
        {3, 8, OneZero}, {2, 15, Ieee}, {2, 16, OneZero}, {0, 127, PowerOfTwo}};
    return kFormats[type - DTOPT_F8E3M4];
  }

  /// The code of the largest number. What is too large gets the next one, which
  /// is infinity or else NaN.
  constexpr int largest() const {
    return kind == Kind::Ieee      ? 0x7f - (1 << mantissaBits)
           : kind == Kind::Finite  ? 0x7e
           : kind == Kind::OneZero ? 0x7f
                                   : 0xfe;
  }
  constexpr int nan() const {
    return largest() + 1 + (kind == Kind::Ieee ? 1 << (mantissaBits - 1) : 0);
  }

  /// To the nearest, and to even. A power of two is always odd: its ties go up.
  int encode(double value) const {
    if (kind == Kind::PowerOfTwo) {
      if (value <= 0 || !std::isfinite(value))
        return nan();
      int exponent = 0;
      bool goesDown = std::frexp(value, &exponent) < 0.75;
      return std::clamp(exponent + bias - (goesDown ? 1 : 0), 0, nan());
    }
    int code = std::isnan(value) ? nan() : largest() + 1;
    if (std::isfinite(value)) {
      int exponent = std::max(std::ilogb(value), 1 - bias);
      auto steps = static_cast<int>(
          std::nearbyint(std::ldexp(std::abs(value), mantissaBits - exponent)));
      code = std::min(((exponent + bias - 1) << mantissaBits) + steps, code);
    }
    bool hasSign = std::signbit(value) && (code != 0 || kind != Kind::OneZero);
    return code | (hasSign ? kSign : 0);
  }

  double decode(int code) const {
    if (code == nan())
      return NAN;
    if (kind == Kind::PowerOfTwo)
      return std::ldexp(1.0, code - bias);
    int size = code & ~kSign, exponent = std::max(size >> mantissaBits, 1);
    double number = std::ldexp(size - ((exponent - 1) << mantissaBits),
                               exponent - bias - mantissaBits);
    if (size > largest())
      number = kind == Kind::Ieee && size == largest() + 1 ? INFINITY : NAN;
    return code == size ? number : -number;
  }

  int mantissaBits, bias;
  Kind kind;
};

template <dtopt_dtype Type>
class Float8 {
public:
  Float8() = default;
  explicit Float8(double value) : bits(Float8Format::of(Type).encode(value)) {}
  explicit operator double() const {
    return Float8Format::of(Type).decode(bits);
  }
  explicit operator float() const {
    return static_cast<float>(static_cast<double>(*this));
  }

private:
  uint8_t bits;
};

} // namespace dtopt

#endif // DTOPT_SUPPORT_FLOAT8_H
