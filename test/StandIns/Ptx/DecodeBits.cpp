// Logic, shifts and bit fields.

#include "Decode.h"

#include <algorithm>

namespace dtopt::ptx {

static void decodeLogic(Statement &statement, Type type) {
  const std::string &opcode = statement.opcode;
  statement.require(type.kind == Type::Predicate ||
                    (type.kind == Type::Bits && type.bits >= 16));
  if (opcode == "and")
    emitFunction(statement, type, [](uint64_t a, uint64_t b) { return a & b; });
  else if (opcode == "or")
    emitFunction(statement, type, [](uint64_t a, uint64_t b) { return a | b; });
  else if (opcode == "xor")
    emitFunction(statement, type, [](uint64_t a, uint64_t b) { return a ^ b; });
  else
    emitFunction(statement, type, [](uint64_t a) { return ~a; });
}

/// Unlike the host's, these shifts are defined for any distance.
static void decodeShift(Statement &statement, Type type) {
  statement.require(type.bits >= 16);
  if (statement.opcode == "shl") {
    statement.require(type.kind == Type::Bits);
    emitFunction(statement, type,
                 [](uint64_t a, uint32_t b) { return b < 64 ? a << b : 0; });
    return;
  }
  visitInteger(type, [&]<typename T>() {
    emitFunction(statement, type, [](T a, uint32_t b) {
      constexpr uint32_t last = 8 * sizeof(T) - 1;
      return b <= last ? a >> b : a >> last >> 1;
    });
  });
}

static void decodeFunnelShift(Statement &statement, Type type) {
  std::optional<int> isRight = statement.takeOneOf({"l", "r"}),
                     clamps = statement.takeOneOf({"wrap", "clamp"});
  statement.require(isRight && clamps && type == kB32);
  emitClosure(statement.builder, statement.slots(3, type),
              [=](uint64_t low, uint64_t high, uint32_t distance) {
                distance = *clamps ? std::min(distance, 32U) : distance & 31;
                uint64_t both = high << 32 | (low & lowBits(32));
                return both >> (*isRight ? distance : 32 - distance);
              });
}

static void decodeExtract(Statement &statement, Type type) {
  statement.require(type.isInteger() && type.bits >= 32);
  emitClosure(statement.builder, statement.slots(3, type),
              [=](uint64_t a, uint8_t position, uint8_t length) -> uint64_t {
                if (length == 0)
                  return 0;
                Type field{type.kind, std::min(length, type.bits)};
                a = type.extend(a);
                if (type.kind == Type::Signed)
                  return field.extend(static_cast<int64_t>(a) >>
                                      std::min<int>(position, 63));
                return position < 64 ? field.extend(a >> position) : 0;
              });
}

static void decodeInsert(Statement &statement, Type type) {
  statement.require(type.kind == Type::Bits && type.bits >= 32);
  emitFunction(
      statement, type,
      [](uint64_t field, uint64_t base, uint8_t position, uint8_t length) {
        if (position >= 64)
          return base;
        uint64_t mask = lowBits(length) << position;
        return (base & ~mask) | (field << position & mask);
      });
}

static void decodePermute(Statement &statement, Type type) {
  statement.require(type == kB32);
  emitFunction(statement, type, [](uint32_t a, uint32_t b, uint32_t selectors) {
    uint64_t both = uint64_t{b} << 32 | a, result = 0;
    for (int i = 0; i < 4; ++i, selectors >>= 4) {
      uint64_t byte = both >> (8 * (selectors & 7)) & 0xff;
      result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << (8 * i);
    }
    return result;
  });
}

template <typename T>
static void decodeWholeWordAs(Statement &statement, Type type) {
  if (statement.opcode == "popc")
    emitFunction(statement, type, [](T a) { return std::popcount(a); });
  else if (statement.opcode == "clz")
    emitFunction(statement, type, [](T a) { return std::countl_zero(a); });
  else
    emitFunction(statement, type, [](T a) {
      T reversed = 0;
      for (size_t i = 0; i < 8 * sizeof(T); ++i)
        reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
}

static void decodeWholeWord(Statement &statement, Type type) {
  statement.require(type.kind == Type::Bits && type.bits >= 32);
  if (type == kB32)
    decodeWholeWordAs<uint32_t>(statement, type);
  else
    decodeWholeWordAs<uint64_t>(statement, type);
}

bool decodeBits(Statement &statement) {
  static constexpr std::pair<std::string_view, void (*)(Statement &, Type)>
      decoders[] = {{"and", decodeLogic},       {"or", decodeLogic},
                    {"xor", decodeLogic},       {"not", decodeLogic},
                    {"shl", decodeShift},       {"shr", decodeShift},
                    {"shf", decodeFunnelShift}, {"bfe", decodeExtract},
                    {"bfi", decodeInsert},      {"prmt", decodePermute},
                    {"popc", decodeWholeWord},  {"clz", decodeWholeWord},
                    {"brev", decodeWholeWord}};
  for (auto [opcode, decoder] : decoders)
    if (opcode == statement.opcode) {
      decoder(statement, statement.takeType());
      return true;
    }
  return false;
}

} // namespace dtopt::ptx
