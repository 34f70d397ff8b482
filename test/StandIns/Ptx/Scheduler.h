// Runs the threads of a launch, one at a time.

#ifndef DTOPT_TEST_STANDINS_PTX_SCHEDULER_H
#define DTOPT_TEST_STANDINS_PTX_SCHEDULER_H

#include "AddressMap.h"

#include <span>

namespace dtopt::ptx {

class Scheduler {
public:
  Scheduler(const Program &program, Extent grid, Extent block,
            AddressMap &addresses);

  void runGrid();

private:
  void start(Thread &thread, uint32_t index) const;
  void resume(Thread &thread) const;
  void runBlock();
  void runWarp(std::span<Thread> warp) const;
  bool finishShuffle(std::span<Thread> warp, const Thread &leader) const;
  bool finishBarrier();
  [[noreturn]] void failIn(const Thread &thread,
                           const std::string &message) const;

  const Program &program;
  Extent grid, blockId{};
  AddressMap &addresses;
  std::vector<Extent> threadIds;
  /// If no thread can wait, one does the work of all in turn.
  std::vector<Thread> threads;
  std::vector<std::byte> locals;
  bool descends = true;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_SCHEDULER_H
