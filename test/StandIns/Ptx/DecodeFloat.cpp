// Float arithmetic. The .approx instructions are as exact as the host's libm,
// which is better than a GPU does.

#include "Decode.h"

#include <cfenv>
#include <cmath>

namespace dtopt::ptx {
namespace {

using Compute = double (*)(double, double, double);

struct Operation {
  std::string_view opcode;
  size_t sources;
  /// Whether it has a form that rounds, and one that approximates.
  bool rounds, approximates;
  Compute compute;
};

} // namespace

static constexpr Operation kOperations[] = {
    {"add", 2, true, false, [](double a, double b, double) { return a + b; }},
    {"sub", 2, true, false, [](double a, double b, double) { return a - b; }},
    {"mul", 2, true, false, [](double a, double b, double) { return a * b; }},
    {"fma", 3, true, false,
     [](double a, double b, double c) { return std::fma(a, b, c); }},
    {"div", 2, true, true, [](double a, double b, double) { return a / b; }},
    {"rcp", 1, true, true, [](double a, double, double) { return 1 / a; }},
    {"sqrt", 1, true, true,
     [](double a, double, double) { return std::sqrt(a); }},
    {"rsqrt", 1, false, true,
     [](double a, double, double) { return 1 / std::sqrt(a); }},
    {"ex2", 1, false, true,
     [](double a, double, double) { return std::exp2(a); }},
    {"lg2", 1, false, true,
     [](double a, double, double) { return std::log2(a); }},
    {"sin", 1, false, true,
     [](double a, double, double) { return std::sin(a); }},
    {"cos", 1, false, true,
     [](double a, double, double) { return std::cos(a); }},
    {"tanh", 1, false, true,
     [](double a, double, double) { return std::tanh(a); }}};

/// For operands of at most 32 bits, whose product is exact. Rounding to odd
/// lets the result be rounded again. The other operations need no such care.
static double fmaToOdd(double a, double b, double c) {
  double product = a * b, sum = product + c, fromC = sum - product;
  double error = (product - (sum - fromC)) + (c - fromC);
  if (!std::isfinite(sum) || error == 0 || (toWord(sum) & 1))
    return sum;
  return std::nextafter(sum, error > 0 ? HUGE_VAL : -HUGE_VAL);
}

/// div.approx multiplies by a reciprocal, which underflows to zero.
static double divideApproximately(double a, double b, double) {
  return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
}

/// Rounding twice in one direction is rounding once.
static double computeRounded(Compute compute, Rounding rounding, double a,
                             double b, double c) {
  if (rounding == Rounding::Nearest)
    return compute(a, b, c);
  // The compiler cannot move a call that it does not know past the others.
  volatile Compute opaque = compute;
  std::fesetround(rounding == Rounding::Zero   ? FE_TOWARDZERO
                  : rounding == Rounding::Down ? FE_DOWNWARD
                                               : FE_UPWARD);
  double result = opaque(a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

static void emitGeneral(Statement &statement, Type type, size_t sources,
                        ResultMode mode, Compute compute) {
  emitClosure(statement.builder, statement.slots(sources, type),
              [=](uint64_t a, uint64_t b, uint64_t c) {
                uint64_t result = 0;
                for (int shift = 0; shift < 16 * type.lanes; shift += 16) {
                  auto read = [&](uint64_t word) {
                    word >>= shift;
                    return widen(mode.flushes ? flushed(word, type) : word,
                                 type);
                  };
                  double value = computeRounded(compute, mode.rounding, read(a),
                                                sources > 1 ? read(b) : 0,
                                                sources > 2 ? read(c) : 0);
                  result |= mode.apply(value, type) << shift;
                }
                return result;
              });
}

/// The frequent operations, where the host has them.
template <typename T>
static bool emitNative(Statement &statement, Type type) {
  const std::string &opcode = statement.opcode;
  if (opcode == "add")
    emitFunction(statement, type, [](T a, T b) { return a + b; });
  else if (opcode == "sub")
    emitFunction(statement, type, [](T a, T b) { return a - b; });
  else if (opcode == "mul")
    emitFunction(statement, type, [](T a, T b) { return a * b; });
  else if (opcode == "fma")
    emitFunction(statement, type,
                 [](T a, T b, T c) { return std::fma(a, b, c); });
  else if (opcode == "div")
    emitFunction(statement, type, [](T a, T b) { return a / b; });
  else if (opcode == "sqrt")
    emitFunction(statement, type, [](T a) { return std::sqrt(a); });
  else
    return false;
  return true;
}

static bool takeFlush(Statement &statement, Type type) {
  return (type == kF32 || type.fractionBits == kF16.fractionBits) &&
         statement.take("ftz");
}

static void decodeRounded(Statement &statement, Type type,
                          const Operation &operation) {
  bool isFma = operation.opcode == "fma";
  std::optional<Rounding> rounding = statement.takeRounding();
  statement.require(rounding || (!isFma && !operation.approximates));
  ResultMode mode{
      rounding.value_or(Rounding::Nearest), takeFlush(statement, type),
      type != kF64 && !operation.approximates && statement.take("sat"),
      isFma && type.bits == 16 && statement.take("relu")};
  bool isNearest = mode.rounding == Rounding::Nearest;
  statement.require(type.bits > 16 || (isNearest && !operation.approximates));
  if (isNearest && !mode.flushes && !mode.saturates && type.bits > 16 &&
      (type == kF32 ? emitNative<float>(statement, type)
                    : emitNative<double>(statement, type)))
    return;
  emitGeneral(statement, type, operation.sources, mode,
              isFma && isNearest && type != kF64 ? fmaToOdd
                                                 : operation.compute);
}

static void decodeApproximate(Statement &statement, Type type,
                              const Operation &operation) {
  const std::string &opcode = statement.opcode;
  bool flushes = statement.take("ftz");
  statement.require(type == kF32 ||
                    (type == kF64
                         ? opcode == "rsqrt" || (opcode == "rcp" && flushes)
                         : opcode == "ex2" || opcode == "tanh"));
  if (type != kF64 || !flushes) {
    emitGeneral(statement, type, operation.sources, {.flushes = flushes},
                opcode == "div" ? divideApproximately : operation.compute);
    return;
  }
  // These read and write only the upper half.
  emitClosure(statement.builder, statement.slots(1, type),
              [compute = operation.compute](uint64_t a, uint64_t, uint64_t) {
                auto coarse = [](uint64_t word) {
                  return flushed(word & ~lowBits(32), kF64);
                };
                double result = compute(widen(coarse(a), kF64), 0, 0);
                return coarse(std::isnan(result) ? lowBits(63)
                                                 : toWord(result));
              });
}

/// -0 is below +0.
template <bool IsMax, bool KeepsNan>
static double extremum(double a, double b, double) {
  if (std::isnan(a) || std::isnan(b))
    return std::isnan(a) == KeepsNan ? a : b;
  return (a == b ? std::signbit(a) : a < b) == IsMax ? b : a;
}

static void decodeExtremum(Statement &statement, Type type) {
  bool isMax = statement.opcode == "max";
  Compute compute = isMax ? extremum<true, false> : extremum<false, false>;
  if (type != kF64 && statement.take("NaN"))
    compute = isMax ? extremum<true, true> : extremum<false, true>;
  emitGeneral(statement, type, 2, {.flushes = takeFlush(statement, type)},
              compute);
}

static void decodeSign(Statement &statement, Type type) {
  const std::string &opcode = statement.opcode;
  uint64_t signs = type.signBit() * (type.lanes == 2 ? 0x10001 : 1);
  if (opcode == "copysign") {
    statement.require(type.bits > 16);
    emitClosure(statement.builder, statement.slots(2, type),
                [=](uint64_t a, uint64_t b, uint64_t) {
                  return (a & signs) | (b & ~signs);
                });
    return;
  }
  bool isAbs = opcode == "abs", flushes = takeFlush(statement, type);
  emitClosure(statement.builder, statement.slots(1, type),
              [=](uint64_t a, uint64_t, uint64_t) {
                if (flushes)
                  a = type.lanes == 1 ? flushed(a, type)
                                      : flushed(a >> 16, type) << 16 |
                                            flushed(a & 0xffff, type);
                return isAbs ? a & ~signs : a ^ signs;
              });
}

static const Operation *findOperation(std::string_view opcode) {
  for (const Operation &operation : kOperations)
    if (operation.opcode == opcode)
      return &operation;
  return nullptr;
}

bool decodeFloat(Statement &statement) {
  const std::string &opcode = statement.opcode;
  const Operation *operation = findOperation(opcode);
  if (opcode == "min" || opcode == "max") {
    decodeExtremum(statement, statement.takeType());
  } else if (opcode == "abs" || opcode == "neg" || opcode == "copysign") {
    decodeSign(statement, statement.takeType());
  } else if (!operation) {
    return false;
  } else if (operation->approximates && statement.take("approx")) {
    decodeApproximate(statement, statement.takeType(), *operation);
  } else if (opcode == "div" && statement.take("full")) {
    statement.require(statement.takeType() == kF32);
    emitGeneral(statement, kF32, 2, {.flushes = statement.take("ftz")},
                operation->compute);
  } else {
    statement.require(operation->rounds);
    decodeRounded(statement, statement.takeType(), *operation);
  }
  return true;
}

} // namespace dtopt::ptx
