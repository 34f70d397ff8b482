// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Polls events and ncclCommGetAsyncError, and calls ncclCommAbort on a fault.

#include "Watchdog.h"

#include "Worker.h"

namespace dtopt::runtime::cuda {

constexpr Seconds kBetweenInspections(0.05), kForAborts(5);

Watchdog::Watchdog(Gpu &gpu, dtopt_watch *watch) : gpu(gpu), watch(watch) {
  gpu.watchdogs.insert(this);
}

Watchdog::~Watchdog() {
  gpu.watchdogs.erase(this);
  if (!thread.joinable())
    return;
  {
    std::scoped_lock lock(state);
    isStopping = true;
  }
  stopRequested.notify_all();
  thread.join();
  for (const PendingWork &work : pending)
    unusedEvents.push_back(work.event);
  gpu.cleanUp([&] {
    for (Handle event : unusedEvents)
      driver().cuEventDestroy_v2(event);
  });
}

static int statusOf(Handle comm) {
  int status = 0;
  nccl().ncclCommGetAsyncError(comm, &status);
  return status;
}

void Watchdog::awaitCalls(std::span<const Comm *const> used) const {
  await(watch, [&] {
    expectHealthy();
    for (; !used.empty(); used = used.subspan(1)) {
      int status = statusOf(*used.front());
      if (status == ncclInProgress) {
        std::this_thread::yield();
        return false;
      }
      if (status != 0)
        fail("NCCL failed: ", nccl().ncclCommGetAsyncError.describe(status));
    }
    return true;
  });
}

Watchdog::Comm &Watchdog::initComm(const NcclId &id, int position, int size) {
  if (!thread.joinable())
    thread = std::thread([this] { runThread(); });
  std::unique_lock inNccl(calls);
  expectHealthy();
  Handle handle = nullptr;
  NcclConfig config;
  nccl().ncclCommInitRankConfig(&handle, size, id, position, &config);
  std::unique_lock lock(state);
  Comm &comm = comms.emplace_back(handle);
  lock.unlock();
  try {
    awaitCalls(std::array<const Comm *, 1>{&comm});
  } catch (const std::exception &fault) {
    inNccl.unlock();
    abort(fault.what());
    destroyComm(comm);
    throw;
  }
  return comm;
}

void Watchdog::destroyComm(Comm &comm) {
  dtopt_error error = guarded([&] {
    std::scoped_lock inNccl(calls);
    if (!comm)
      return;
    // Unlike the destruction, this waits for partners without blocking.
    dtopt_watch_name(watch, "the end of an NCCL communicator");
    nccl().ncclCommFinalize(comm);
    awaitCalls(std::array<const Comm *, 1>{&comm});
    nccl().ncclCommDestroy(comm.exchange(nullptr));
  });
  if (error)
    abort(error);
  std::scoped_lock lock(state);
  comms.remove_if([&](const Comm &other) { return &other == &comm; });
  if (comms.empty() && !gpu.hasStuckWork)
    failure.clear();
}

void Watchdog::issue(std::span<const Comm *const> used,
                     const std::function<void()> &post) {
  std::scoped_lock inNccl(calls);
  expectHealthy();
  nccl().ncclGroupStart();
  try {
    post();
  } catch (...) {
    // An open group would swallow the thread's later calls.
    guarded([] { nccl().ncclGroupEnd(); });
    throw;
  }
  nccl().ncclGroupEnd();
  awaitCalls(used);
}

void Watchdog::retire() {
  std::erase_if(pending, [&](const PendingWork &work) {
    int status = driver().cuEventQuery.unchecked(work.event);
    if (status == CUDA_ERROR_NOT_READY)
      return false;
    if (status != 0)
      fail("cuEventQuery failed: ", driver().cuEventQuery.describe(status));
    unusedEvents.push_back(work.event);
    sinceProgress = {};
    return true;
  });
}

void Watchdog::track(Handle stream) {
  // An event of a graph cannot be queried.
  if (gpu.isCapturing()) {
    wasCaptured = true;
    return;
  }
  Handle event = nullptr;
  if (std::scoped_lock lock(state); !unusedEvents.empty()) {
    event = unusedEvents.back();
    unusedEvents.pop_back();
  }
  if (!event)
    driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  driver().cuEventRecord(event, stream);
  std::scoped_lock lock(state);
  if (pending.empty())
    sinceProgress = {};
  pending.push_back({event, dtopt_watch_operation(watch)});
}

/// While the host is in NCCL, it checks for these itself.
std::string Watchdog::findAsyncError() {
  std::unique_lock inNccl(calls, std::try_to_lock);
  if (!inNccl)
    return "";
  std::scoped_lock lock(state);
  for (Handle comm : comms)
    if (int status = comm ? statusOf(comm) : 0;
        status != 0 && status != ncclInProgress)
      return "NCCL failed in flight: " +
             nccl().ncclCommGetAsyncError.describe(status);
  return "";
}

void Watchdog::inspect(bool isInBackground, double secondsWaited) {
  std::string operation = "a wait for the device", fault;
  bool hasPending = false;
  if (dtopt_error error = guarded([&] {
        std::unique_lock lock(state);
        if (!failure.empty())
          return;
        retire();
        hasPending = !pending.empty();
        if (hasPending) {
          operation = pending.front().operation;
          secondsWaited = sinceProgress.read();
        }
        lock.unlock();
        if (hasPending || !isInBackground)
          fault = findAsyncError();
      }))
    fault = error;
  if (isInBackground && !hasPending && fault.empty())
    return;
  dtopt_wait wait{operation.c_str(), secondsWaited,
                  fault.empty() ? nullptr : fault.c_str(), isInBackground};
  if (dtopt_error error = dtopt_watch_poll(watch, &wait))
    abort(error);
}

void Watchdog::runThread() {
  if (dtopt_error error = guarded([&] {
        gpu.makeCurrent();
        // Otherwise its queries would invalidate another thread's capture.
        int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        driver().cuThreadExchangeStreamCaptureMode(&mode);
      })) {
    std::scoped_lock lock(state);
    failure = error;
    return;
  }
  std::unique_lock lock(state);
  while (!stopRequested.wait_for(lock, kBetweenInspections,
                                 [&] { return isStopping; })) {
    lock.unlock();
    guarded([&] { inspect(/*isInBackground=*/true, 0); });
    lock.lock();
  }
}

void Watchdog::poll(double secondsWaited) {
  if (std::scoped_lock lock(state); comms.empty())
    return;
  // Only a replayed graph has transfers that are not tracked.
  inspect(/*isInBackground=*/false, wasCaptured ? secondsWaited : 0);
  expectHealthy();
}

void Watchdog::expectHealthy() const {
  std::scoped_lock lock(state);
  if (!failure.empty())
    fail(failure);
}

void Watchdog::abort(const std::string &reason) {
  if (std::scoped_lock lock(state); failure.empty() && !comms.empty())
    failure = reason;
  // A launch behind stuck work may never return, and only the abort frees it.
  std::unique_lock inNccl(calls, kForAborts);
  // All at once: each frees memory, which waits for the others' kernels.
  std::list<Worker> workers;
  std::unique_lock lock(state);
  for (Comm &comm : comms)
    if (Handle handle = comm.exchange(nullptr))
      workers.emplace_back().start([handle, context = gpu.getContext()] {
        driver().cuCtxSetCurrent(context);
        nccl().ncclCommAbort(handle);
      });
  lock.unlock();
  auto deadline = std::chrono::steady_clock::now() + kForAborts;
  for (const Worker &worker : workers)
    if (!worker.isDoneWithin(deadline - std::chrono::steady_clock::now()))
      gpu.hasStuckWork = true;
}

} // namespace dtopt::runtime::cuda
