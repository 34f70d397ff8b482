// The instructions that make predicates.

#include "Decode.h"

#include <cmath>

namespace dtopt::ptx {

/// A comparison is the set of outcomes for which it holds.
enum : int32_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <typename T>
static bool holds(int32_t outcomes, T a, T b) {
  return outcomes & (a < b    ? kLess
                     : a > b  ? kGreater
                     : a == b ? kEqual
                              : kUnordered);
}

template <typename T>
static const Instruction *compare(const Instruction &instruction,
                                  Thread &thread) {
  thread.operand(instruction, 0) =
      holds(instruction.detail, fromWord<T>(thread.operand(instruction, 1)),
            fromWord<T>(thread.operand(instruction, 2)));
  return &instruction + 1;
}

static int32_t takeOutcomes(Statement &statement, Type type) {
  // Each list is in the order of the sets' values.
  if (auto index = statement.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge"})) {
    int32_t outcomes = *index + 1;
    statement.require(type.kind != Type::Bits || outcomes == kEqual ||
                      outcomes == (kLess | kGreater));
    return outcomes;
  }
  if (type.isFloat()) {
    auto index = statement.takeOneOf(
        {"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
    statement.require(index.has_value());
    return *index + (kLess | kEqual | kGreater);
  }
  auto index = statement.takeOneOf({"lo", "ls", "hi", "hs"});
  statement.require(index && type.kind == Type::Unsigned);
  return (*index < 2 ? kLess : kGreater) | (*index % 2 ? kEqual : 0);
}

static void decodeSetp(Statement &statement) {
  Builder &builder = statement.builder;
  Type type = statement.takeType();
  statement.require(type.bits >= 16);
  int32_t outcomes = takeOutcomes(statement, type);
  if (!type.isFloat()) {
    visitInteger(type, [&]<typename T>() {
      builder.emit(compare<T>, statement.slots(2, type), outcomes);
    });
    return;
  }
  bool flushes = type != kF64 && statement.take("ftz");
  if (type.bits > 16 && !flushes) {
    builder.emit(type == kF32 ? compare<float> : compare<double>,
                 statement.slots(2, type), outcomes);
    return;
  }
  statement.requireOperands(3);
  auto [low, high] =
      type.lanes == 2 ? statement.destinationPair()
                      : std::pair<Slot, Slot>(statement.destination(), kSink);
  for (int lane = 0; lane < type.lanes; ++lane)
    emitClosure(builder,
                {lane ? high : low, statement.source(1, type),
                 statement.source(2, type)},
                [=](uint64_t a, uint64_t b, uint64_t) {
                  auto read = [&](uint64_t word) {
                    word >>= 16 * lane;
                    return widen(flushes ? flushed(word, type) : word, type);
                  };
                  return holds(outcomes, read(a), read(b));
                });
}

static void decodeTestp(Statement &statement) {
  Type type = statement.takeType();
  std::optional<int> test = statement.takeOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  statement.require(test && (type == kF32 || type == kF64));
  emitClosure(statement.builder, statement.slots(1, type),
              [type, index = *test](uint64_t a, uint64_t, uint64_t) {
                double value = widen(a, type);
                bool isSubnormal =
                    value != 0 && widen(flushed(a, type), type) == 0;
                // PTX counts the zeros as normal.
                return std::array{std::isfinite(value),
                                  std::isinf(value),
                                  !std::isnan(value),
                                  std::isnan(value),
                                  std::isfinite(value) && !isSubnormal,
                                  isSubnormal}[index];
              });
}

bool decodeCompare(Statement &statement) {
  if (statement.opcode == "setp")
    decodeSetp(statement);
  else if (statement.opcode == "testp")
    decodeTestp(statement);
  else
    return false;
  return true;
}

} // namespace dtopt::ptx
