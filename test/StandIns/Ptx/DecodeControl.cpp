// Jumps, and the instructions that hand a thread back to the scheduler.

#include "Decode.h"

namespace dtopt::ptx {

template <Thread::State State>
static const Instruction *stop(const Instruction &instruction, Thread &thread) {
  thread.position = &instruction;
  thread.state = State;
  return nullptr;
}

static const Instruction *jump(const Instruction &instruction, Thread &) {
  return &instruction + instruction.detail;
}

template <bool When>
static const Instruction *jumpIf(const Instruction &instruction,
                                 Thread &thread) {
  bool holds = fromWord<bool>(thread.operand(instruction, 0));
  return &instruction + (holds == When ? instruction.detail : 1);
}

/// A jump for each target follows the instruction.
static const Instruction *jumpByIndex(const Instruction &instruction,
                                      Thread &thread) {
  auto index = fromWord<uint32_t>(thread.operand(instruction, 0));
  if (index >= static_cast<uint32_t>(instruction.detail))
    fail("the index of brx.idx is out of range");
  return &instruction + 1 + index;
}

static const Instruction *trap(const Instruction &, Thread &) { fail("trap"); }

void emitExit(Builder &builder) { builder.emit(stop<Thread::Exited>); }

void emitJump(Builder &builder, std::optional<Guard> guard) {
  if (guard)
    builder.emit(guard->isNegated ? jumpIf<false> : jumpIf<true>,
                 {guard->predicate});
  else
    builder.emit(jump);
}

static void decodeIndexedJump(Statement &statement) {
  Builder &builder = statement.builder;
  statement.require(statement.take("idx"));
  statement.take("uni");
  statement.requireOperands(2);
  const std::string &name = statement.operand(1, Operand::Plain).words[0];
  auto list = builder.branchTargets.find(name);
  if (list == builder.branchTargets.end())
    fail(quoted(name) + " is not a list of branch targets");
  builder.emit(jumpByIndex, {statement.source(0, kB32)},
               static_cast<int32_t>(list->second.size()));
  for (const std::string &label : list->second) {
    builder.emit(jump);
    builder.aimAt(label);
  }
}

/// Threads meet at one instruction, so the barrier's number does not matter.
static void decodeBarrier(Statement &statement) {
  statement.take("cta");
  statement.take("aligned");
  statement.require(statement.take("sync"));
  statement.requireAllTaken();
  statement.requireOperands(1);
  if (parseLiteral(statement.operand(0, Operand::Plain).words[0], kB32) > 15)
    fail("there are only 16 barriers");
  statement.builder.emit(stop<Thread::AtBarrier>);
  statement.builder.program.synchronizes = true;
}

static void decodeShuffle(Statement &statement) {
  std::optional<int> mode = statement.takeOneOf({"up", "down", "bfly", "idx"});
  statement.require(mode && statement.take("sync") && statement.take("b32"));
  statement.requireOperands(5);
  auto [result, inRange] = statement.destinationPair();
  statement.builder.emit(stop<Thread::AtShuffle>,
                         {result, inRange, statement.source(1, kB32),
                          statement.source(2, kB32), statement.source(3, kB32),
                          statement.source(4, kB32)},
                         *mode);
  statement.builder.program.synchronizes = true;
}

bool decodeControl(Statement &statement) {
  const std::string &opcode = statement.opcode;
  if (opcode == "bra") {
    statement.take("uni");
    statement.requireOperands(1);
    emitJump(statement.builder, statement.guard);
    statement.builder.aimAt(statement.operand(0, Operand::Plain).words[0]);
  } else if (opcode == "brx") {
    decodeIndexedJump(statement);
  } else if (opcode == "ret" || opcode == "exit" || opcode == "trap") {
    statement.requireOperands(0);
    statement.builder.emit(opcode == "trap" ? trap : stop<Thread::Exited>);
  } else if (opcode == "bar" || opcode == "barrier") {
    decodeBarrier(statement);
  } else if (opcode == "shfl") {
    decodeShuffle(statement);
  } else {
    return false;
  }
  return true;
}

} // namespace dtopt::ptx
