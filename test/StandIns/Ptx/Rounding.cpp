#include "Rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace dtopt::ptx {

static uint64_t infinityOf(Type type) {
  return lowBits(type.bits - 1) & ~lowBits(type.fractionBits);
}

/// The exponent of the smallest subnormal.
static int leastExponentOf(Type type) {
  return 2 - (1 << (type.bits - type.fractionBits - 2)) - type.fractionBits;
}

double widen(uint64_t word, Type type) {
  if (type.bits == 64)
    return std::bit_cast<double>(word);
  if (type.bits == 32)
    return std::bit_cast<float>(static_cast<uint32_t>(word));
  if (type.fractionBits == kBF16.fractionBits)
    return std::bit_cast<float>(static_cast<uint32_t>(word << 16));
  // In a float's fields, an f16 is too small by the difference of the biases.
  auto fields = static_cast<uint32_t>(word & 0x7fff) << 13;
  if ((word & 0x7c00) == 0x7c00)
    fields |= 0x7f800000;
  double magnitude = std::bit_cast<float>(fields) * 0x1p112;
  return word & 0x8000 ? -magnitude : magnitude;
}

uint64_t encode(bool isNegative, uint64_t magnitude, int exponent, Type type,
                Rounding rounding) {
  uint64_t sign = isNegative ? type.signBit() : 0;
  if (magnitude == 0)
    return sign;
  int least = leastExponentOf(type), width = 64 - std::countl_zero(magnitude);
  int lastPlace = std::max(exponent + width - 1 - type.fractionBits, least);
  int dropped = lastPlace - exponent;
  // `rest` is the dropped part, as a fraction of 2^64.
  uint64_t kept = 0, rest = 0;
  if (dropped <= 0) {
    kept = magnitude << -dropped;
  } else if (dropped < 64) {
    kept = magnitude >> dropped;
    rest = magnitude << (64 - dropped);
  } else {
    rest = dropped == 64 ? magnitude : 1;
  }
  bool isNearest = rounding == Rounding::Nearest;
  bool isOutward = rounding == (isNegative ? Rounding::Down : Rounding::Up);
  constexpr uint64_t half = uint64_t{1} << 63;
  if (isNearest ? rest > half || (rest == half && (kept & 1))
                : isOutward && rest != 0)
    ++kept;
  // The leading bit of `kept` carries into the exponent's field.
  uint64_t word =
      (static_cast<uint64_t>(lastPlace - least) << type.fractionBits) + kept;
  return sign |
         std::min(word, infinityOf(type) - (isNearest || isOutward ? 0 : 1));
}

uint64_t narrow(double value, Type type, Rounding rounding) {
  auto word = std::bit_cast<uint64_t>(value);
  if (type.bits == 64)
    return word;
  if (std::isnan(value))
    return lowBits(type.bits - 1);
  if (std::isinf(value))
    return infinityOf(type) | (value < 0 ? type.signBit() : 0);
  auto field = static_cast<int>(word >> 52 & 0x7ff);
  uint64_t magnitude = (word & lowBits(52)) | (field ? uint64_t{1} << 52 : 0);
  return encode(std::signbit(value), magnitude, std::max(field, 1) - 1075, type,
                rounding);
}

uint64_t flushed(uint64_t word, Type type) {
  return word & infinityOf(type) ? word : word & type.signBit();
}

uint64_t ResultMode::apply(double value, Type type) const {
  if (saturates)
    value = value > 0 ? std::min(value, 1.0) : 0;
  if (rectifies && value <= 0)
    value = 0;
  uint64_t word = narrow(value, type, rounding);
  return flushes ? flushed(word, type) : word;
}

} // namespace dtopt::ptx
