// Finds conflicting accesses that nothing orders, in whichever order they ran.

#ifndef DTOPT_TEST_STANDINS_MACHINE_RACES_H
#define DTOPT_TEST_STANDINS_MACHINE_RACES_H

#include "Machine/Memory.h"

#include <string>

namespace dtopt::standin {

/// For each timeline, how many of its steps are known to have happened.
class Clock {
public:
  uint64_t operator[](size_t timeline) const {
    return timeline < ticks.size() ? ticks[timeline] : 0;
  }
  void tick(size_t timeline);
  /// Adds what `other` knows.
  void join(const Clock &other);
  /// Keeps only what `other` knows too.
  void meet(const Clock &other);

private:
  std::vector<uint64_t> ticks;
};

[[noreturn]] void failRace(const std::string &first, const std::string &second);

/// Checks and remembers the accesses of the latest step of `timeline`.
void recordAccesses(const std::string &name, size_t timeline,
                    const Clock &clock, const Accesses &accesses);

/// Drops the accesses that everything still to run comes after.
void forgetAccesses(const Clock &knownToAll);

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_RACES_H
