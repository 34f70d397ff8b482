// From statements to handlers.

#ifndef DTOPT_TEST_STANDINS_PTX_DECODE_H
#define DTOPT_TEST_STANDINS_PTX_DECODE_H

#include "Fault.h"
#include "Statement.h"
#include "Thread.h"

#include <bit>
#include <type_traits>
#include <utility>

namespace dtopt::ptx {

void decode(Statement statement);

// Each returns false, having done nothing, if the opcode is not one of its own.
bool decodeBits(Statement &statement);
bool decodeCompare(Statement &statement);
bool decodeControl(Statement &statement);
bool decodeConvert(Statement &statement);
bool decodeFloat(Statement &statement);
bool decodeInteger(Statement &statement);
bool decodeMove(Statement &statement);

void emitExit(Builder &builder);
/// Jumps by the instruction's detail, if `guard` holds.
void emitJump(Builder &builder, std::optional<Guard> guard);
void emitClosure(Builder &builder, std::array<Slot, 6> slots, Closure closure);

template <typename T>
T fromWord(uint64_t word) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<uint32_t>(word));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(word);
  else if constexpr (std::is_same_v<T, bool>)
    return word & 1;
  else
    return static_cast<T>(word);
}

template <typename T>
uint64_t toWord(T value) {
  if constexpr (std::is_same_v<T, float>)
    return __builtin_isnan(value) ? lowBits(31)
                                  : std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<uint64_t>(value);
  else
    return static_cast<uint64_t>(value);
}

template <typename Function, typename... Sources>
const Instruction *runFunction(const Instruction &instruction, Thread &thread) {
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    thread.operand(instruction, 0) = toWord(Function()(
        fromWord<Sources>(thread.operand(instruction, Index + 1))...));
  }(std::index_sequence_for<Sources...>());
  return &instruction + 1;
}

template <typename Function, typename Result, typename... Sources>
void emitMethod(Statement &statement, Type type,
                Result (Function::*)(Sources...) const) {
  statement.builder.emit(runFunction<Function, Sources...>,
                         statement.slots(sizeof...(Sources), type));
}

/// Emits a handler that applies a lambda without captures to the statement's
/// sources. `type` is that of the literals among them.
template <typename Function>
void emitFunction(Statement &statement, Type type, Function) {
  emitMethod(statement, type, &Function::operator());
}

/// Calls `visitor.operator()<T>()` with the C++ type of a `type` of 16 bits or
/// more.
template <typename Visitor>
void visitInteger(Type type, const Visitor &visitor) {
  bool isSigned = type.kind == Type::Signed;
  if (type.bits == 16)
    return isSigned ? visitor.template operator()<int16_t>()
                    : visitor.template operator()<uint16_t>();
  if (type.bits == 32)
    return isSigned ? visitor.template operator()<int32_t>()
                    : visitor.template operator()<uint32_t>();
  return isSigned ? visitor.template operator()<int64_t>()
                  : visitor.template operator()<uint64_t>();
}

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_DECODE_H
