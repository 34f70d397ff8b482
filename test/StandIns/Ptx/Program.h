// A decoded kernel.

#ifndef DTOPT_TEST_STANDINS_PTX_PROGRAM_H
#define DTOPT_TEST_STANDINS_PTX_PROGRAM_H

#include "Ptx.h"
#include "Type.h"

#include <functional>

namespace dtopt::ptx {

/// An index into a thread's frame, which holds registers and constants in 64
/// bits each. A reader ignores the bits above its type.
using Slot = uint32_t;

enum : Slot {
  kTid = 0,
  kNtid = 3,
  kCtaid = 6,
  kNctaid = 9,
  kLaneId = 12,
  kCarry,
  /// Takes the results that nothing wants.
  kSink,
  kFirstFreeSlot
};

struct Instruction;
struct Thread;

/// Returns the next instruction, or null if the thread waits or has ended.
using Handler = const Instruction *(*)(const Instruction &, Thread &);

struct Instruction {
  Handler run;
  /// In the order of the PTX operands.
  std::array<Slot, 6> slots;
  /// For the handler: a distance to jump, an index into a table, or flags.
  int32_t detail;
  uint32_t line;
};

enum class Space : uint8_t { Generic, Global, Shared, Local, Const, Param };

/// What cvta adds to an address in `space`.
constexpr uint64_t windowOf(Space space) {
  return space <= Space::Global
             ? 0
             : (uint64_t{1} << 62) + (static_cast<uint64_t>(space) << 40);
}
/// Where the module's own .global variables are.
constexpr uint64_t kFirstOwnAddress = uint64_t{1} << 62;

struct Variable {
  std::string name;
  Space space;
  uint64_t address, size;
  /// Of a .global or .const variable, which the module's kernels have in
  /// common.
  std::shared_ptr<std::byte[]> bytes;
};

/// A load or store instruction.
struct Access {
  Space space;
  bool isWrite;
  Type type;
  uint32_t count;
  uint64_t offset, addressMask;
  std::array<Slot, 8> slots;
};

/// An operation with too many variants to have a handler for each.
using Closure = std::function<uint64_t(uint64_t, uint64_t, uint64_t)>;

struct Program {
  std::string name;
  std::vector<size_t> parameterSizes;
  uint32_t maxThreads = 0;
  std::optional<Extent> requiredBlock;
  /// Whether any thread can wait for another.
  bool synchronizes = false;

  std::vector<Instruction> code;
  Slot frameSize = kFirstFreeSlot;
  std::vector<std::pair<Slot, uint64_t>> constants;
  /// Parameters are in the order of their declaration.
  std::vector<Variable> variables;
  std::vector<Access> accesses;
  std::vector<Closure> closures;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_PROGRAM_H
