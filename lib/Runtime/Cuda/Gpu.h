// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The CUDA device: memory, kernels and waits on one GPU.

#ifndef DTOPT_LIB_RUNTIME_CUDA_GPU_H
#define DTOPT_LIB_RUNTIME_CUDA_GPU_H

#include "Gemm.h"
#include "Queues.h"
#include "dtopt/Support/Strips.h"

#include <atomic>
#include <map>
#include <set>
#include <vector>

namespace dtopt::runtime::cuda {

class Watchdog;

/// One GPU's primary context, and the stream that does a rank's computing.
class Gpu {
public:
  explicit Gpu(Handle stream) : stream(stream) {}
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  void select(int64_t chosen);
  /// Selects it again, on any thread.
  void makeCurrent() const;
  Handle getContext() const { return context; }
  /// Where work goes now.
  Handle getStream() const {
    return queues.current() ? queues.current() : stream;
  }
  /// For destructors, which may run on any thread: it leaves the thread's
  /// context as it was, and drops any fault.
  template <typename Body>
  void cleanUp(const Body &body) const {
    if (guarded([&] { driver().cuCtxPushCurrent_v2(context); }))
      return;
    guarded(body);
    guarded([] {
      Handle popped = nullptr;
      driver().cuCtxPopCurrent_v2(&popped);
    });
  }

  void *allocate(size_t bytes) const;
  void upload(void *memory, const void *host, size_t bytes);
  void synchronize() const;
  void loadKernels(const char *image, const char *const *names, size_t count,
                   Handle *kernels);
  void launch(const dtopt_launch &launch);
  void prepareGemm();
  void gemm(const dtopt_product &product) { gemms.run(product, getStream()); }
  int64_t chooseStrip(int64_t batch, int64_t side) const {
    return chooseStripRows(batch, side, processors);
  }

  bool isCapturing() const;
  /// Fails if the stream is being captured, which `what` cannot be.
  void refuseCapture(const char *what) const;
  Handle stamp() const;
  double redeem(Handle stamp);

  dtopt_device table = {};
  Queues queues;
  /// Those of its communicators, which bound each wait for the device.
  std::set<Watchdog *> watchdogs;
  /// Set if an abort has not returned.
  std::atomic<bool> hasStuckWork = false;

private:
  void open(int64_t chosen);
  void await(const Checked<int(Handle)> &query, Handle awaited) const;

  int64_t ordinal = -1;
  int device = 0, processors = 0;
  Handle context = nullptr, stream, ownStream = nullptr;
  std::map<std::string, Handle> modules;
  std::vector<void *> parameters;
  Gemm gemms;
  std::vector<std::vector<char>> capturedUploads;
  /// The stamp that was last redeemed, and its time.
  Handle lastStamp = nullptr;
  double lastSeconds = 0;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_GPU_H
