// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_device of a CPU, on which every call is synchronous.

#include "dtopt-c/Cpu.h"

#include "Error.h"
#include "Gemm.h"
#include "SharedMemory.h"
#include "dtopt/Support/Alignment.h"

#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

namespace dtopt::runtime {

/// From this size on, memory is mapped: it is zero without being written, and
/// can use huge pages, which make a pass over a bucket faster.
constexpr size_t kMapFrom = size_t{2} << 20;

static void *allocateZeroed(size_t bytes) {
  if (bytes < kMapFrom) {
    void *memory = std::aligned_alloc(kBufferAlignment,
                                      alignBuffer(static_cast<int64_t>(bytes)));
    return memory ? std::memset(memory, 0, bytes) : nullptr;
  }
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

static dtopt_error allocate(void *, size_t bytes, void **memory) {
  return guarded([&] {
    *memory = allocateZeroed(bytes);
    if (!*memory)
      fail("cannot allocate ", bytes, " bytes");
  });
}

static void release(void *, void *memory, size_t bytes) {
  if (bytes < kMapFrom)
    std::free(memory);
  else
    munmap(memory, bytes);
}

static dtopt_error copy(void *, void *to, const void *from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return nullptr;
}

static constexpr dtopt_device kDevice = {
    .struct_size = sizeof(dtopt_device),
    .self = nullptr,
    .kind = DTOPT_DEVICE_CPU,
    // All ranks of a node share its processors.
    .select = [](void *, int64_t) -> dtopt_error { return nullptr; },
    .allocate = allocate,
    .release = release,
    .zero = [](void *, void *memory, size_t bytes) -> dtopt_error {
      std::memset(memory, 0, bytes);
      return nullptr;
    },
    .copy = copy,
    .copy_to_host = copy,
    .copy_from_host = copy,
    .launch = [](void *, const dtopt_launch *launch) -> dtopt_error {
      reinterpret_cast<dtopt_function>(launch->kernel)(launch->words);
      return nullptr;
    },
    .multiply = [](void *, const dtopt_product *product) -> dtopt_error {
      return guarded([&] { gemmOnHost(*product); });
    },
    .synchronize = [](void *) -> dtopt_error { return nullptr; },

    .allocate_shared = allocateShared,
    .map_shared = mapShared,
    .release_shared = releaseShared,
    .shared_replaces = allocate};

} // namespace dtopt::runtime

const dtopt_device *dtopt_cpu_device(void) { return &dtopt::runtime::kDevice; }
