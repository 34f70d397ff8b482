// A rank of the CUDA self-test: a device, two streams and three buffers.

#ifndef DTOPT_TEST_STANDINS_SELFTEST_CUDARANK_H
#define DTOPT_TEST_STANDINS_SELFTEST_CUDARANK_H

#include "Scenario.h"

#include <bit>
#include <cublasLt.h>
#include <cuda.h>
#include <nccl.h>
#include <vector>

namespace dtopt::standin::test {

using Floats = std::vector<float>;

struct CudaRank : Process {
  /// Of each buffer, in floats.
  static constexpr size_t kCapacity = 64;

  CudaRank(Process process, const ncclUniqueId &id) : Process(process), id(id) {
    OK(cuInit(0));
    use(rank);
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, 0));
    for (float **buffer : {&a, &b, &c}) {
      CUdeviceptr memory = 0;
      OK(cuMemAlloc(&memory, kCapacity * sizeof(float)));
      *buffer = std::bit_cast<float *>(memory);
    }
  }

  static CUdeviceptr at(const float *memory) {
    return std::bit_cast<CUdeviceptr>(memory);
  }
  static void use(int device) {
    CUcontext context = nullptr;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
  }
  static void clear(float *memory, CUstream on, size_t count = 4) {
    OK(cuMemsetD8Async(at(memory), 0, count * sizeof(float), on));
  }

  void upload(float *to, const Floats &values) const {
    OK(cuMemcpyHtoDAsync(at(to), values.data(), values.size() * 4, stream));
  }
  Floats download(const float *from, size_t count) const {
    Floats values(count);
    OK(cuMemcpyDtoHAsync(values.data(), at(from), count * 4, stream));
    finish();
    return values;
  }
  bool holds(const float *memory, const Floats &values) const {
    return download(memory, values.size()) == values;
  }
  void order(CUstream earlier, CUstream later) const {
    OK(cuEventRecord(event, earlier));
    OK(cuStreamWaitEvent(later, event, 0));
  }
  void finish() const { OK(cuStreamSynchronize(stream)); }

  ncclComm_t comm() {
    if (!joined)
      OK(ncclCommInitRank(&joined, ranks, id, rank));
    return joined;
  }

  ncclUniqueId id;
  ncclComm_t joined = nullptr;
  CUstream stream, other;
  CUevent event;
  float *a, *b, *c;
};

Scenarios<CudaRank> driverScenarios();
Scenarios<CudaRank> libraryScenarios();

} // namespace dtopt::standin::test

#endif // DTOPT_TEST_STANDINS_SELFTEST_CUDARANK_H
