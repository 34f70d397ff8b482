// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lets a back end put a timeout on a blocking call.

#ifndef DTOPT_LIB_RUNTIME_WORKER_H
#define DTOPT_LIB_RUNTIME_WORKER_H

#include "Waiting.h"

#include <condition_variable>
#include <functional>
#include <mutex>

namespace dtopt::runtime {

/// A thread for a vendor's calls that may never return. If it is still busy at
/// its end, it is left behind.
class Worker {
public:
  Worker() : thread([shared = state] { serve(*shared); }) {}
  Worker(const Worker &) = delete;
  Worker &operator=(const Worker &) = delete;
  ~Worker() {
    std::unique_lock lock(state->mutex);
    state->isStopping = true;
    state->changed.notify_all();
    if (state->task) {
      thread.detach();
      return;
    }
    lock.unlock();
    thread.join();
  }

  /// The task must own what it touches. The one before it must be done.
  void start(std::function<void()> task) {
    std::scoped_lock lock(state->mutex);
    state->task = std::move(task);
    state->changed.notify_all();
  }
  bool isDoneWithin(Seconds time) const {
    std::unique_lock lock(state->mutex);
    return state->changed.wait_for(lock, time, [&] { return !state->task; });
  }
  /// Throws what the task threw, once it is done.
  void rethrow() const {
    if (state->fault)
      std::rethrow_exception(std::exchange(state->fault, nullptr));
  }

private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::function<void()> task;
    std::exception_ptr fault;
    bool isStopping = false;
  };

  static void serve(State &state) {
    std::unique_lock lock(state.mutex);
    while (true) {
      state.changed.wait(lock, [&] { return state.task || state.isStopping; });
      if (!state.task)
        return;
      lock.unlock();
      std::exception_ptr fault;
      try {
        state.task();
      } catch (const std::exception &) {
        fault = std::current_exception();
      }
      lock.lock();
      state.fault = fault;
      state.task = nullptr;
      state.changed.notify_all();
    }
  }

  std::shared_ptr<State> state = std::make_shared<State>();
  std::thread thread;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WORKER_H
