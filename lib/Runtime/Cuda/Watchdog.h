// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Timeouts and aborts for NCCL, whose kernels would otherwise wait forever.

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
/// The host may be waiting for the GPU anywhere, so a thread enforces the
/// timeout.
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
  Comm &initComm(const NcclId &id, int position, int size);
  void destroyComm(Comm &comm);
  /// Makes one NCCL group of the calls in `post`, and returns once their work
  /// is on its streams.
  void issue(std::span<const Comm *const> used,
             const std::function<void()> &post);
  /// Times the stream's work so far, as the operation that was last named.
  void track(Handle stream);

  /// For a host that waits for the GPU.
  void poll(double secondsWaited);
  /// Aborted work ends as if it had been done, so this comes after each wait.
  void expectHealthy() const;
  void abort(const std::string &reason);

private:
  struct PendingWork {
    Handle event;
    std::string operation;
  };

  void awaitCalls(std::span<const Comm *const> used) const;
  /// Drops the pending work that has ended. The caller holds `state`.
  void retire();
  std::string findAsyncError();
  void inspect(bool isInBackground, double secondsWaited);
  void runThread();

  Gpu &gpu;
  dtopt_watch *const watch;
  /// Held around calls of NCCL.
  std::timed_mutex calls;
  /// Never held across a call that may wait for the GPU.
  mutable std::mutex state;
  std::list<Comm> comms;
  std::deque<PendingWork> pending;
  std::vector<Handle> unusedEvents;
  /// Since the last work ended, or the first of `pending` began.
  Stopwatch sinceProgress;
  /// It stands until the aborted communicators have been destroyed.
  std::string failure;
  bool wasCaptured = false;

  bool isStopping = false;
  std::condition_variable stopRequested;
  std::thread thread;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_WATCHDOG_H
