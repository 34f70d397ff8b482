#include "Machine/Races.h"

#include "Machine/Call.h"

#include <algorithm>
#include <memory>

namespace dtopt::standin {
namespace {

struct PastAccess {
  Access access;
  size_t timeline;
  uint64_t tick;
  std::shared_ptr<const std::string> name;

  bool precedes(const Clock &clock) const { return tick <= clock[timeline]; }
};
using History = std::vector<PastAccess>;

/// Whether all that conflicts with `earlier` also does with `later`.
bool subsumes(const Access &later, const Access &earlier) {
  return later.begin <= earlier.begin && earlier.end() <= later.end() &&
         (later.isWrite || !earlier.isWrite);
}

} // namespace

void Clock::tick(size_t timeline) {
  ticks.resize(std::max(ticks.size(), timeline + 1));
  ++ticks[timeline];
}

void Clock::join(const Clock &other) {
  ticks.resize(std::max(ticks.size(), other.ticks.size()));
  for (size_t i = 0; i < ticks.size(); ++i)
    ticks[i] = std::max(ticks[i], other[i]);
}

void Clock::meet(const Clock &other) {
  for (size_t i = 0; i < ticks.size(); ++i)
    ticks[i] = std::min(ticks[i], other[i]);
}

void failRace(const std::string &first, const std::string &second) {
  fail("race between `", first, "` and `", second, "`");
}

void recordAccesses(const std::string &name, size_t timeline,
                    const Clock &clock, const Accesses &accesses) {
  auto &history = the<History>();
  auto sharedName = std::make_shared<const std::string>(name);
  for (const Access &access : accesses) {
    for (const PastAccess &past : history)
      if (past.access.conflictsWith(access) && !past.precedes(clock))
        failRace(*past.name, name);
    std::erase_if(history, [&](const PastAccess &past) {
      return subsumes(access, past.access) && past.precedes(clock);
    });
    history.push_back({access, timeline, clock[timeline], sharedName});
  }
}

void forgetAccesses(const Clock &knownToAll) {
  std::erase_if(the<History>(), [&](const PastAccess &past) {
    return past.precedes(knownToAll);
  });
}

} // namespace dtopt::standin
