// Integer arithmetic. Where the low bits of a result do not depend on the
// type, one handler serves all types.

#include "Decode.h"

#include <algorithm>

namespace dtopt::ptx {

template <typename T>
static uint64_t highHalf(T a, T b) {
  auto extend = [](T value) { return static_cast<__uint128_t>(value); };
  return static_cast<uint64_t>(extend(a) * extend(b) >> (8 * sizeof(T)));
}

template <typename T, bool IsRemainder>
static uint64_t divide(T a, T b) {
  if (b == 0)
    fail("integer division by zero");
  // The host traps when it divides the least integer by -1.
  if (std::is_signed_v<T> && b == static_cast<T>(-1))
    return IsRemainder ? 0 : -toWord(a);
  return toWord(IsRemainder ? a % b : a / b);
}

enum : int32_t {
  kReadsCarry = 1,
  kWritesCarry = 2,
  kSubtracts = 4,
  kIsWide = 8
};

static const Instruction *addWithCarry(const Instruction &instruction,
                                       Thread &thread) {
  int32_t flags = instruction.detail;
  int bits = flags & kIsWide ? 64 : 32;
  __uint128_t a = thread.operand(instruction, 1) & lowBits(bits),
              b = thread.operand(instruction, 2) & lowBits(bits);
  if (flags & kReadsCarry)
    b += thread.frame[kCarry] & 1;
  __uint128_t result = flags & kSubtracts ? a - b : a + b;
  thread.operand(instruction, 0) = static_cast<uint64_t>(result);
  if (flags & kWritesCarry)
    thread.frame[kCarry] = static_cast<uint64_t>(result >> bits);
  return &instruction + 1;
}

/// Emits the sum or difference with which add, sub and mad end.
static void emitSum(Statement &statement, Type type,
                    std::array<Slot, 6> slots) {
  int32_t flags = (statement.opcode.ends_with('c') ? kReadsCarry : 0) |
                  (statement.take("cc") ? kWritesCarry : 0);
  bool subtracts = statement.opcode.starts_with("sub");
  if (flags) {
    statement.require(type.bits >= 32);
    statement.builder.emit(addWithCarry, slots,
                           flags | (subtracts ? kSubtracts : 0) |
                               (type.bits == 64 ? kIsWide : 0));
  } else {
    statement.builder.emit(subtracts
                               ? runFunction<std::minus<>, uint64_t, uint64_t>
                               : runFunction<std::plus<>, uint64_t, uint64_t>,
                           slots);
  }
}

static void decodeProduct(Statement &statement, Type type) {
  enum { Low, High, Wide };
  std::optional<int> part = statement.takeOneOf({"lo", "hi", "wide"});
  statement.require(part && (part != Wide || type.bits < 64));
  Handler multiply = runFunction<std::multiplies<>, uint64_t, uint64_t>;
  if (part != Low)
    visitInteger(type, [&]<typename T>() {
      auto high = [](T a, T b) { return highHalf(a, b); };
      auto wide = [](T a, T b) { return toWord(a) * toWord(b); };
      multiply = part == High ? runFunction<decltype(high), T, T>
                              : runFunction<decltype(wide), T, T>;
    });
  Builder &builder = statement.builder;
  if (statement.opcode == "mul") {
    builder.emit(multiply, statement.slots(2, type));
    return;
  }
  if (part == Wide)
    statement.requireAllTaken();
  std::array<Slot, 6> slots = statement.slots(3, type);
  builder.emit(multiply, {kSink, slots[1], slots[2]});
  emitSum(statement, type, {slots[0], kSink, slots[3]});
}

template <typename T>
static void decodeTyped(Statement &statement, Type type) {
  const std::string &opcode = statement.opcode;
  if (opcode == "div")
    emitFunction(statement, type,
                 [](T a, T b) { return divide<T, false>(a, b); });
  else if (opcode == "rem")
    emitFunction(statement, type,
                 [](T a, T b) { return divide<T, true>(a, b); });
  else if (opcode == "min")
    emitFunction(statement, type, [](T a, T b) { return std::min(a, b); });
  else if (opcode == "max")
    emitFunction(statement, type, [](T a, T b) { return std::max(a, b); });
  else if (opcode == "abs" && type.kind == Type::Signed)
    emitFunction(statement, type,
                 [](T a) { return a > 0 ? toWord(a) : -toWord(a); });
  else if (opcode == "neg" && type.kind == Type::Signed)
    emitFunction(statement, type, [](T a) { return -toWord(a); });
  else
    statement.require(false);
}

bool decodeInteger(Statement &statement) {
  auto isOneOf = [&](std::initializer_list<std::string_view> opcodes) {
    return std::ranges::count(opcodes, statement.opcode) > 0;
  };
  bool isSum = isOneOf({"add", "sub", "addc", "subc"});
  bool isProduct = isOneOf({"mul", "mad", "madc"});
  if (!isSum && !isProduct &&
      !isOneOf({"div", "rem", "min", "max", "abs", "neg"}))
    return false;
  Type type = statement.takeType();
  statement.require(type.isInteger() && type.bits >= 16);
  if (isSum)
    emitSum(statement, type, statement.slots(2, type));
  else if (isProduct)
    decodeProduct(statement, type);
  else
    visitInteger(type, [&]<typename T>() { decodeTyped<T>(statement, type); });
  return true;
}

} // namespace dtopt::ptx
