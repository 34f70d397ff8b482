#include "Decode.h"

namespace dtopt::ptx {

void decode(Statement statement) {
  Builder &builder = statement.builder;
  std::vector<Instruction> &code = builder.program.code;
  // A guard is a jump around the instruction, which spares the handlers a test.
  size_t skip = code.size();
  bool skips = statement.guard && statement.opcode != "bra";
  if (skips)
    emitJump(builder,
             Guard{!statement.guard->isNegated, statement.guard->predicate});
  statement.require(decodeControl(statement) || decodeMove(statement) ||
                    decodeConvert(statement) || decodeCompare(statement) ||
                    (statement.endsInFloatType()
                         ? decodeFloat(statement)
                         : decodeInteger(statement) || decodeBits(statement)));
  statement.requireAllTaken();
  if (skips)
    code[skip].detail = static_cast<int32_t>(code.size() - skip);
}

static const Instruction *runClosure(const Instruction &instruction,
                                     Thread &thread) {
  thread.operand(instruction, 0) = thread.program->closures[instruction.detail](
      thread.operand(instruction, 1), thread.operand(instruction, 2),
      thread.operand(instruction, 3));
  return &instruction + 1;
}

void emitClosure(Builder &builder, std::array<Slot, 6> slots, Closure closure) {
  std::vector<Closure> &closures = builder.program.closures;
  builder.emit(runClosure, slots, static_cast<int32_t>(closures.size()));
  closures.push_back(std::move(closure));
}

} // namespace dtopt::ptx
