// The driver's functions that allocate, fill and copy memory.

#include "Cuda/Capture.h"

#include <algorithm>

using namespace dtopt::standin;
using namespace dtopt::standin::cuda;

static std::string describe(size_t size, CUstream stream) {
  return text("bytes=", size, ' ', describe(stream));
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t size) {
  return callInContext(__func__, text("bytes=", size), [&] {
    if (CUresult error = refuseInCapture())
      return error;
    if (size == 0)
      return CUDA_ERROR_INVALID_VALUE;
    *memory = allocate(size);
    return *memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree(CUdeviceptr memory) {
  return callInContext(__func__, "", [&] {
    if (CUresult error = refuseInCapture())
      return error;
    if (memory) {
      synchronizeDevice(currentDevice());
      release(memory);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size,
                         CUstream stream) {
  return callInContext(__func__, describe(size, stream), [&] {
    return submit(Stream::of(stream), localWork({writes(to, size)}, [=] {
                    std::fill_n(bytesAt(to, size), size, std::byte{value});
                  }));
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return callInContext(__func__, describe(size, stream), [&] {
    Accesses accesses{reads(from, size), writes(to, size)};
    if (hasConflict(accesses))
      fail("overlap of a copy's source and destination");
    return submit(Stream::of(stream), localWork(accesses, [=] {
                    std::copy_n(bytesAt(from, size), size, bytesAt(to, size));
                  }));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                           CUstream handle) {
  return callInContext(__func__, describe(size, handle), [&] {
    Stream &stream = Stream::of(handle);
    const auto *source = static_cast<const std::byte *>(from);
    Accesses accesses{writes(to, size)};
    // A graph keeps the address, and reads it in each replay.
    if (captureStatus(stream) != CU_STREAM_CAPTURE_STATUS_NONE)
      return submit(stream, localWork(accesses, [=] {
                      std::copy_n(source, size, bytesAt(to, size));
                    }));
    checkAccess(accesses.front(), stream.device);
    auto copyStaged = [=, staged = std::vector(source, source + size)] {
      std::ranges::copy(staged, bytesAt(to, size));
    };
    return submit(stream, localWork(accesses, std::move(copyStaged)));
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return callInContext(__func__, describe(size, stream), [&] {
    return submit(Stream::of(stream), localWork({reads(from, size)}, [=] {
                    std::copy_n(bytesAt(from, size), size,
                                static_cast<std::byte *>(to));
                  }));
  });
}
