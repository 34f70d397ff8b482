// cvt.

#include "Decode.h"

#include <algorithm>
#include <cmath>

namespace dtopt::ptx {

static double toIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Nearest:
    return std::nearbyint(value);
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  default:
    return std::ceil(value);
  }
}

static uint64_t maxOf(Type type) {
  return lowBits(type.kind == Type::Signed ? type.bits - 1 : type.bits);
}

static int64_t minOf(Type type) {
  return type.kind == Type::Signed ? static_cast<int64_t>(~maxOf(type)) : 0;
}

static bool isNegative(uint64_t word, Type type) {
  return type.kind == Type::Signed && (word & type.signBit());
}

static Closure integerToInteger(Statement &statement, Type to, Type from) {
  if (!statement.take("sat"))
    return [=](uint64_t a, uint64_t, uint64_t) {
      return to.extend(from.extend(a));
    };
  return [=](uint64_t a, uint64_t, uint64_t) -> uint64_t {
    if (isNegative(a, from))
      return std::max(static_cast<int64_t>(from.extend(a)), minOf(to));
    return std::min(from.extend(a), maxOf(to));
  };
}

static Closure integerToFloat(Statement &statement, Type to, Type from) {
  std::optional<Rounding> rounding = statement.takeRounding();
  statement.require(rounding.has_value());
  // No integer is subnormal.
  if (to == kF32)
    statement.take("ftz");
  ResultMode mode{.rounding = *rounding, .saturates = statement.take("sat")};
  return [=](uint64_t a, uint64_t, uint64_t) {
    bool negative = isNegative(a, from);
    uint64_t word =
        encode(negative, negative ? -from.extend(a) : from.extend(a), 0, to,
               mode.rounding);
    return mode.saturates ? mode.apply(widen(word, to), to) : word;
  };
}

static Closure floatToInteger(Statement &statement, Type to, Type from) {
  std::optional<Rounding> rounding = statement.takeRounding(true);
  statement.require(rounding.has_value());
  bool flushes = from == kF32 && statement.take("ftz");
  // These conversions always saturate.
  statement.take("sat");
  return [=](uint64_t a, uint64_t, uint64_t) -> uint64_t {
    double value =
        toIntegral(widen(flushes ? flushed(a, from) : a, from), *rounding);
    if (std::isnan(value))
      return from == kF64 || to.bits == 64 ? to.extend(to.signBit()) : 0;
    if (value >= static_cast<double>(maxOf(to)))
      return maxOf(to);
    if (value <= static_cast<double>(minOf(to)))
      return minOf(to);
    return value < 0 ? -static_cast<uint64_t>(-value)
                     : static_cast<uint64_t>(value);
  };
}

static Closure floatToFloat(Statement &statement, Type to, Type from) {
  std::optional<Rounding> integral, rounding;
  if (to == from)
    integral = statement.takeRounding(true);
  else if (to.bits <= from.bits)
    rounding = statement.takeRounding();
  statement.require(rounding || to.bits >= from.bits);
  bool flushes = (to == kF32 || from == kF32) && statement.take("ftz");
  ResultMode mode{rounding.value_or(Rounding::Nearest), flushes && to == kF32,
                  statement.take("sat"),
                  to.bits == 16 && from == kF32 && statement.take("relu")};
  flushes &= from == kF32;
  return [=](uint64_t a, uint64_t b, uint64_t) {
    auto convert = [&](uint64_t word) {
      double value = widen(flushes ? flushed(word, from) : word, from);
      return mode.apply(integral ? toIntegral(value, *integral) : value, to);
    };
    return to.lanes == 2 ? convert(a) << 16 | convert(b) : convert(a);
  };
}

bool decodeConvert(Statement &statement) {
  if (statement.opcode != "cvt")
    return false;
  Type from = statement.takeType(), to = statement.takeType();
  statement.require((from.isFloat() || from.isInteger()) &&
                    (to.isFloat() || to.isInteger()) && from.lanes == 1 &&
                    (to.lanes == 1 || from == kF32));
  auto *choose = from.isFloat()
                     ? (to.isFloat() ? floatToFloat : floatToInteger)
                     : (to.isFloat() ? integerToFloat : integerToInteger);
  Closure closure = choose(statement, to, from);
  emitClosure(statement.builder, statement.slots(to.lanes, from),
              std::move(closure));
  return true;
}

} // namespace dtopt::ptx
