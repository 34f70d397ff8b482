// Between doubles and the bits of any float type, in every rounding mode.

#ifndef DTOPT_TEST_STANDINS_PTX_ROUNDING_H
#define DTOPT_TEST_STANDINS_PTX_ROUNDING_H

#include "Type.h"

namespace dtopt::ptx {

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

/// Exact.
double widen(uint64_t word, Type type);
/// A NaN becomes the GPU's canonical one, except in f64.
uint64_t narrow(double value, Type type, Rounding rounding);
/// The bits of `magnitude` * 2^`exponent`.
uint64_t encode(bool isNegative, uint64_t magnitude, int exponent, Type type,
                Rounding rounding);
/// Turns a subnormal into a zero of the same sign.
uint64_t flushed(uint64_t word, Type type);

/// What the modifiers of an instruction do to its float result.
struct ResultMode {
  Rounding rounding = Rounding::Nearest;
  bool flushes = false, saturates = false, rectifies = false;

  uint64_t apply(double value, Type type) const;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_ROUNDING_H
