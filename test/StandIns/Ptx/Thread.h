// The state on which instructions act.

#ifndef DTOPT_TEST_STANDINS_PTX_THREAD_H
#define DTOPT_TEST_STANDINS_PTX_THREAD_H

#include "Program.h"

namespace dtopt::ptx {

class AddressMap;

constexpr uint32_t kWarpSize = 32;

enum class ShuffleMode : int32_t { Up, Down, Butterfly, Index };

struct Thread {
  enum State : uint8_t { Running, AtShuffle, AtBarrier, Exited };

  uint64_t *frame;
  std::byte *local;
  const Program *program;
  AddressMap *addresses;
  /// Where the thread goes on, or the instruction at which it waits.
  const Instruction *position;
  State state;

  uint64_t &operand(const Instruction &instruction, size_t index) const {
    return frame[instruction.slots[index]];
  }
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_THREAD_H
