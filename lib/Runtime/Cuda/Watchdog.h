#ifndef DTOPT_LIB_RUNTIME_CUDA_WATCHDOG_H
#define DTOPT_LIB_RUNTIME_CUDA_WATCHDOG_H

#include "Gpu.h"
#include "Waiting.h"

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <span>

namespace dtopt::runtime::cuda {

/// Owns NCCL's communicators, and aborts them all when one fails or is late.
/// The host may be waiting for the GPU anywhere, so a thread keeps the time.
///
/// NCCL allows an abort only while no thread is in it. So its communicators do
/// not block, and each use of them is under a lock.
class Watchdog {
public:
  /// Null once it has been aborted.
  using Comm = std::atomic<Handle>;

  Watchdog(Gpu &gpu, dtopt_watch *watch);
  Watchdog(const Watchdog &) = delete;
  Watchdog &operator=(const Watchdog &) = delete;
  ~Watchdog();

  /// All of its members call these two together.
  Comm &join(const NcclId &id, int position, int size);
  void leave(Comm &comm);
  /// Makes one NCCL group of the calls in `post`, and returns once their work
  /// is on its streams.
  void issue(std::span<const Comm *const> used,
             const std::function<void()> &post);
  /// Times the stream's work so far, as the operation that was last named.
  void expect(Handle stream);

  /// For a host that waits for the GPU.
  void poll(double secondsWaited);
  /// Aborted work ends as if it had been done, so this comes after each wait.
  void expectHealthy() const;
  void abort(const std::string &reason);

private:
  struct Expected {
    Handle event;
    std::string operation;
  };

  void awaitCalls(std::span<const Comm *const> used) const;
  /// Forgets what has ended. It needs `state`.
  void retire();
  std::string findLateFault();
  void inspect(bool isInBackground, double secondsWaited);
  void keepWatch();

  Gpu &gpu;
  dtopt_watch *const watch;
  /// Held around calls of NCCL.
  std::timed_mutex calls;
  /// Never held across a call that may wait for the GPU.
  mutable std::mutex state;
  std::list<Comm> comms;
  std::deque<Expected> expected;
  std::vector<Handle> unusedEvents;
  /// Since the last work ended, or the first of `expected` began.
  Stopwatch sinceProgress;
  /// It stands until the aborted communicators have been left.
  std::string failure;
  bool wasCaptured = false;

  bool isDismissed = false;
  std::condition_variable dismissal;
  std::thread thread;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_WATCHDOG_H
