// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// How a back end waits under the watchdog.

#ifndef DTOPT_LIB_RUNTIME_WAITING_H
#define DTOPT_LIB_RUNTIME_WAITING_H

#include "Error.h"
#include "dtopt-c/Watch.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

namespace dtopt::runtime {

using Seconds = std::chrono::duration<double>;

/// Adds up the time between its readings. A long gap counts for little, so that
/// a job which was suspended as a whole goes on afterwards.
class Stopwatch {
public:
  double read() {
    auto now = std::chrono::steady_clock::now();
    return total +=
           std::min(Seconds(now - std::exchange(last, now)).count(), 1.0);
  }

private:
  std::chrono::steady_clock::time_point last = std::chrono::steady_clock::now();
  double total = 0;
};

/// Repeats `isDone`, and every few milliseconds gives `poll` the time so far.
template <typename IsDone, typename Poll>
void spinUntil(const IsDone &isDone, const Poll &poll) {
  constexpr double kSecondsBetweenPolls = 0.005, kSecondsBeforeYielding = 5e-5;
  Stopwatch stopwatch;
  for (double lastPoll = 0; !isDone();) {
    double waited = stopwatch.read();
    if (waited - lastPoll >= kSecondsBetweenPolls)
      poll(lastPoll = waited);
    // On a busy machine, the awaited rank may be queued for this very core.
    if (waited >= kSecondsBeforeYielding)
      std::this_thread::yield();
  }
}

/// The same, until the watchdog fails the operation that was last named, and
/// for `grace` seconds more. If those are enough, a later wait reports the
/// fault.
template <typename IsDone>
void await(dtopt_watch *watch, const IsDone &isDone, double grace = 0) {
  double lastHealthy = 0;
  spinUntil(isDone, [&](double waited) {
    dtopt_wait wait{.seconds_waited = waited};
    dtopt_error error = dtopt_watch_poll(watch, &wait);
    if (!error)
      lastHealthy = waited;
    else if (waited - lastHealthy >= grace)
      fail(error);
  });
}

/// For an object that work which could not be ended may still touch.
inline void leakOnPurpose(const void *object) {
  struct Kept {
    const void *object;
    const Kept *next;
  };
  static std::atomic<const Kept *> all;
  auto *kept = new Kept{object, nullptr};
  kept->next = all.exchange(kept);
}

using OwnedWatch = std::unique_ptr<dtopt_watch, decltype(&dtopt_watch_destroy)>;

inline OwnedWatch makeWatch(int64_t rank, int64_t worldSize,
                            const dtopt_mail *mail) {
  dtopt_watch *watch = nullptr;
  check(dtopt_watch_create(rank, worldSize, mail, &watch));
  return {watch, dtopt_watch_destroy};
}

/// A table's watch, or one without a control channel if it has none.
class WatchOf {
public:
  template <typename Table>
  explicit WatchOf(const Table &table)
      : given(table.watch),
        own(given ? OwnedWatch(nullptr, dtopt_watch_destroy)
                  : makeWatch(table.rank, table.world_size, nullptr)) {}

  dtopt_watch *get() const { return given ? given : own.get(); }

private:
  dtopt_watch *given;
  OwnedWatch own;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WAITING_H
