// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_device of CUDA, whose functions forward to a Gpu.

#include "dtopt-c/Cuda.h"

#include "Gpu.h"

namespace dtopt::runtime::cuda {
namespace {

Gpu &gpu(void *self) { return *static_cast<Gpu *>(self); }

dtopt_error select(void *self, int64_t ordinal) {
  return guarded([&] { gpu(self).select(ordinal); });
}

dtopt_error allocate(void *self, size_t bytes, void **memory) {
  return guarded([&] { *memory = gpu(self).allocate(bytes); });
}

void release(void *, void *memory, size_t) {
  guarded([&] { driver().cuMemFree_v2(addressOf(memory)); });
}

dtopt_error zero(void *self, void *memory, size_t bytes) {
  return guarded([&] {
    driver().cuMemsetD8Async(addressOf(memory), 0, bytes,
                             gpu(self).getStream());
  });
}

dtopt_error copy(void *self, void *to, const void *from, size_t bytes) {
  return guarded([&] {
    driver().cuMemcpyDtoDAsync_v2(addressOf(to), addressOf(from), bytes,
                                  gpu(self).getStream());
  });
}

dtopt_error copyToHost(void *self, void *host, const void *memory,
                       size_t bytes) {
  return guarded([&] {
    gpu(self).refuseCapture("needs a value on the host, for a branch, a loop "
                            "or an integer result");
    // The copy itself would wait without watching for faults.
    gpu(self).synchronize();
    driver().cuMemcpyDtoHAsync_v2(host, addressOf(memory), bytes,
                                  gpu(self).getStream());
    gpu(self).synchronize();
  });
}

dtopt_error copyFromHost(void *self, void *memory, const void *host,
                         size_t bytes) {
  return guarded([&] { gpu(self).upload(memory, host, bytes); });
}

dtopt_error launch(void *self, const dtopt_launch *launch) {
  return guarded([&] { gpu(self).launch(*launch); });
}

dtopt_error gemm(void *self, const dtopt_product *product) {
  return guarded([&] { gpu(self).gemm(*product); });
}

int64_t chooseStrip(void *self, int64_t batch, int64_t rows) {
  return gpu(self).chooseStrip(batch, rows);
}

dtopt_error synchronize(void *self) {
  return guarded([&] { gpu(self).synchronize(); });
}

dtopt_error loadKernels(void *self, const char *image, const char *const *names,
                        size_t count, void **kernels) {
  return guarded([&] { gpu(self).loadKernels(image, names, count, kernels); });
}

dtopt_error prepareGemm(void *self) {
  return guarded([&] { gpu(self).prepareGemm(); });
}

// NVTX gives the depth of a range, and a negative number when no tool listens.
void beginRange(void *, const char *name) {
  if (nvtx().nvtxRangePushA)
    nvtx().nvtxRangePushA(name);
}

void endRange(void *) {
  if (nvtx().nvtxRangePop)
    nvtx().nvtxRangePop();
}

dtopt_error stamp(void *self, void **stamp) {
  return guarded([&] { *stamp = gpu(self).stamp(); });
}

dtopt_error redeem(void *self, void *stamp, double *seconds) {
  return guarded([&] { *seconds = gpu(self).redeem(stamp); });
}

dtopt_error forkQueue(void *self, int64_t number) {
  return guarded([&] { gpu(self).queues.fork(gpu(self).getStream(), number); });
}

dtopt_error leaveQueue(void *self, void **mark) {
  return guarded([&] { *mark = gpu(self).queues.leave(); });
}

dtopt_error joinQueue(void *self, void *mark) {
  return guarded([&] { gpu(self).queues.join(gpu(self).getStream(), mark); });
}

} // namespace
} // namespace dtopt::runtime::cuda

using namespace dtopt::runtime;

dtopt_error dtopt_cuda_create(void *stream, dtopt_device **device) {
  return guarded([&] {
    cuda::driver();
    auto *self = new cuda::Gpu(stream);
    self->table = {.struct_size = sizeof(dtopt_device),
                   .self = self,
                   .kind = DTOPT_DEVICE_CUDA,
                   .select = cuda::select,
                   .allocate = cuda::allocate,
                   .release = cuda::release,
                   .zero = cuda::zero,
                   .copy = cuda::copy,
                   .copy_to_host = cuda::copyToHost,
                   .copy_from_host = cuda::copyFromHost,
                   .launch = cuda::launch,
                   .multiply = cuda::gemm,
                   .synchronize = cuda::synchronize,
                   .load_kernels = cuda::loadKernels,
                   .prepare_to_multiply = cuda::prepareGemm,
                   .begin_range = cuda::beginRange,
                   .end_range = cuda::endRange,
                   .stamp = cuda::stamp,
                   .redeem = cuda::redeem,
                   .fork_queue = cuda::forkQueue,
                   .leave_queue = cuda::leaveQueue,
                   .join_queue = cuda::joinQueue,
                   .choose_strip = cuda::chooseStrip};
    *device = &self->table;
  });
}

void dtopt_cuda_destroy(dtopt_device *device) {
  if (device)
    delete &cuda::gpu(device->self);
}

void *dtopt_cuda_stream(const dtopt_device *device) {
  return cuda::gpu(device->self).getStream();
}
