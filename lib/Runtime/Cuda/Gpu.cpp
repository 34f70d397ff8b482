// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Calls the driver in ways that a graph can capture and a watchdog can end.

#include "Gpu.h"

#include "Watchdog.h"

namespace dtopt::runtime::cuda {

void Gpu::open(int64_t chosen) {
  const Driver &api = driver();
  int count = 0, major = 0;
  if (int status = api.cuInit.unchecked(0); status == 0)
    api.cuDeviceGetCount(&count);
  else if (status != CUDA_ERROR_NO_DEVICE)
    fail("cuInit failed: ", api.cuInit.describe(status));
  if (count == 0)
    fail("the NVIDIA driver finds no GPU; check nvidia-smi and "
         "CUDA_VISIBLE_DEVICES");
  if (chosen < 0 || chosen >= count)
    fail("[wrong-device] this rank uses GPU ", chosen, ", but it sees only ",
         count, "; check the mesh's ranks_per_node and devices");
  api.cuDeviceGet(&device, static_cast<int>(chosen));
  api.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                           device);
  if (major < 8)
    fail("GPU ", chosen, " has compute capability ", major,
         ".x, and dtopt needs 8.0 or later");
  api.cuDevicePrimaryCtxRetain(&context, device);
  ordinal = chosen;
}

void Gpu::select(int64_t chosen) {
  if (!context)
    open(chosen);
  if (chosen != ordinal)
    fail("[wrong-device] this device is GPU ", ordinal, ", not ", chosen,
         "; create another");
  makeCurrent();
  if (!stream) {
    driver().cuStreamCreateWithPriority(&ownStream, CU_STREAM_NON_BLOCKING, 0);
    stream = ownStream;
  }
}

void Gpu::makeCurrent() const {
  if (!context)
    fail("no GPU has been selected");
  driver().cuCtxSetCurrent(context);
}

Gpu::~Gpu() {
  // Freeing would wait for the work that is stuck.
  if (!context || hasStuckWork)
    return;
  cleanUp([&] {
    gemms.destroy();
    for (const auto &[image, module] : modules)
      if (module)
        driver().cuModuleUnload(module);
    if (lastStamp)
      driver().cuEventDestroy_v2(lastStamp);
    queues.destroy();
    if (ownStream)
      driver().cuStreamDestroy_v2(ownStream);
  });
  guarded([&] { driver().cuDevicePrimaryCtxRelease_v2(device); });
}

bool Gpu::isCapturing() const {
  int status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Gpu::refuseCapture(const char *what) const {
  if (isCapturing())
    fail("a CUDA graph cannot capture this call, because it ", what);
}

void *Gpu::allocate(size_t bytes) const {
  refuseCapture("needs new memory; make the call once before the capture");
  Address memory = 0;
  if (int status = driver().cuMemAlloc_v2.unchecked(&memory, bytes);
      status != 0)
    fail("cuMemAlloc failed for ", bytes, " bytes on GPU ", ordinal, ": ",
         driver().cuMemAlloc_v2.describe(status));
  try {
    driver().cuMemsetD8Async(memory, 0, bytes, stream);
  } catch (...) {
    guarded([&] { driver().cuMemFree_v2(memory); });
    throw;
  }
  return reinterpret_cast<void *>(memory); // NOLINT(*-no-int-to-ptr)
}

void Gpu::upload(void *memory, const void *host, size_t bytes) {
  // Up to a piece, the driver stages the bytes and the host does not wait.
  constexpr size_t kPiece = size_t{64} << 10, kMaxInPieces = 64 * kPiece;
  const auto *source = static_cast<const char *>(host);
  if (isCapturing()) {
    // Each replay reads them again.
    source = capturedUploads.emplace_back(source, source + bytes).data();
    driver().cuMemcpyHtoDAsync_v2(addressOf(memory), source, bytes, stream);
  } else if (bytes <= kMaxInPieces) {
    for (size_t done = 0; done < bytes; done += kPiece)
      driver().cuMemcpyHtoDAsync_v2(addressOf(memory) + done, source + done,
                                    std::min(kPiece, bytes - done), stream);
  } else {
    // The copy itself would wait without watching for faults.
    synchronize();
    driver().cuMemcpyHtoDAsync_v2(addressOf(memory), source, bytes, stream);
    synchronize();
  }
}

/// The driver's own waits would never come back from a failed transfer.
void Gpu::await(const Checked<int(Handle)> &query, Handle awaited) const {
  spinUntil(
      [&] {
        int status = watchdogs.empty() ? 0 : query.unchecked(awaited);
        if (status != 0 && status != CUDA_ERROR_NOT_READY)
          fail(query.symbol, " failed: ", query.describe(status));
        std::this_thread::yield();
        return status == 0;
      },
      [&](double secondsWaited) {
        for (Watchdog *watchdog : watchdogs)
          watchdog->poll(secondsWaited);
      });
  // A partner that aborts may end this rank's transfer too, with wrong data.
  for (Watchdog *watchdog : watchdogs)
    watchdog->poll(0);
}

void Gpu::synchronize() const {
  refuseCapture("makes the host wait for the device");
  await(driver().cuStreamQuery, stream);
  driver().cuStreamSynchronize(stream);
}

void Gpu::prepareGemm() {
  driver().cuDeviceGetAttribute(
      &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  gemms.prepare([&](size_t bytes) { return allocate(bytes); });
}

void Gpu::loadKernels(const char *image, const char *const *names, size_t count,
                      Handle *kernels) {
  // Later jobs of the same module share it.
  Handle &module = modules[image];
  if (!module)
    driver().cuModuleLoadData(&module, image);
  // All at once, since loading one later could wait for a receive.
  for (size_t index = 0; index < count; ++index)
    driver().cuModuleGetFunction(&kernels[index], module, names[index]);
}

void Gpu::launch(const dtopt_launch &launch) {
  parameters.resize(launch.word_count);
  auto *words = static_cast<int64_t *>(const_cast<void *>(launch.words));
  for (void *&parameter : parameters)
    parameter = words++;
  driver().cuLaunchKernel(launch.kernel, launch.grid[0], launch.grid[1],
                          launch.grid[2], DTOPT_BLOCK_THREADS, 1, 1, 0,
                          getStream(), parameters.data(), nullptr);
}

Handle Gpu::stamp() const {
  Handle event = nullptr;
  if (isCapturing())
    return event;
  driver().cuEventCreate(&event, CU_EVENT_DEFAULT);
  driver().cuEventRecord(event, stream);
  return event;
}

/// Each is measured from the one before, as the driver's times have 24 bits.
double Gpu::redeem(Handle stamp) {
  await(driver().cuEventQuery, stamp);
  driver().cuEventSynchronize(stamp);
  if (Handle before = std::exchange(lastStamp, stamp)) {
    float milliseconds = 0;
    driver().cuEventElapsedTime(&milliseconds, before, stamp);
    driver().cuEventDestroy_v2(before);
    lastSeconds += milliseconds / 1e3;
  }
  return lastSeconds;
}

} // namespace dtopt::runtime::cuda
