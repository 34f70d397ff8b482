// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// An XPU's memory, copies and kernel launches, all on one stream.

#include "Xpu.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace dtopt::runtime::xpu {

constexpr int64_t kMaxBytes = int64_t{1} << 30;

static thread_local Xpu *launching = nullptr;

Xpu &Xpu::current() {
  if (!launching)
    fail("an XPU kernel runs only on a device from dtopt_xpu_create");
  return *launching;
}

/// Every thread starts on device 0, so this is done in every call.
void Xpu::select(int64_t chosen) {
  if (ordinal < 0) {
    int count = 0;
    DTOPT_XPU_CALL(xpu_device_count, &count);
    if (chosen < 0 || chosen >= count)
      fail("[wrong-device] this rank uses XPU ", chosen, ", but it sees only ",
           count, "; check the mesh's ranks_per_node and devices");
    ordinal = chosen;
  }
  if (chosen != ordinal)
    fail("[wrong-device] this device is XPU ", ordinal, ", not ", chosen,
         "; create another");
  makeCurrent();
  if (!stream) {
    DTOPT_XPU_CALL(xpu_stream_create, &ownStream);
    stream = ownStream;
  }
  if (!context) {
    context = xdnn::create_context();
    if (!context)
      fail("xdnn::create_context failed");
    context->set_stream(stream);
  }
  temporary(-1);
}

void *Xpu::temporary(int64_t index) {
  while (std::ssize(temporaries) < index + 2)
    temporaries.push_back(allocate(DTOPT_XPU_CHUNK * sizeof(double)));
  return temporaries[index + 1];
}

void Xpu::makeCurrent() const {
  DTOPT_XPU_CALL(xpu_set_device, static_cast<int>(ordinal));
}

Xpu::~Xpu() {
  // After a fault these fail too, and that fault has been reported.
  guarded([&] {
    if (!stream || ordinal < 0)
      return;
    makeCurrent();
    for (void *temporary : temporaries)
      release(temporary);
    if (context)
      xdnn::destroy_context(context);
    if (ownStream)
      DTOPT_XPU_CALL(xpu_stream_destroy, ownStream);
  });
}

void *Xpu::allocate(size_t bytes) const {
  void *memory = nullptr;
  if (int status = xpu_malloc(&memory, bytes, XPU_MEM_MAIN); status != 0)
    fail("xpu_malloc failed with status ", status, " for ", bytes,
         " bytes on XPU ", ordinal);
  return memory;
}

void Xpu::release(void *memory) const {
  synchronize();
  DTOPT_XPU_CALL(xpu_free, memory);
}

void Xpu::zero(void *memory, size_t bytes) const {
  inPieces(static_cast<int64_t>(bytes), kMaxBytes,
           [&](int64_t first, int count) {
             DTOPT_XPU_CALL(xdnn::constant<int8_t>, context,
                            static_cast<int8_t *>(memory) + first, count, 0);
           });
}

void Xpu::copy(void *to, const void *from, size_t bytes) const {
  inPieces(static_cast<int64_t>(bytes), kMaxBytes,
           [&](int64_t first, int count) {
             DTOPT_XPU_CALL(xdnn::copy<int8_t>, context,
                            static_cast<const int8_t *>(from) + first,
                            static_cast<int8_t *>(to) + first, count);
           });
}

void Xpu::copyRows(int64_t rows, int64_t bytes, void *to, int64_t toPitch,
                   const void *from, int64_t fromPitch) const {
  if (toPitch == bytes && fromPitch == bytes)
    bytes *= std::exchange(rows, 1);
  // Elements move as words. A slice is part of whole rows, and the last of
  // those may leave the buffer.
  constexpr int64_t kWord = sizeof(int32_t);
  bool hasWords = (bytes | toPitch | fromPitch | std::bit_cast<int64_t>(to) |
                   std::bit_cast<int64_t>(from)) %
                      kWord ==
                  0;
  int64_t atOnce = std::min(DTOPT_XPU_CHUNK * kWord / std::max(bytes, kWord),
                            std::numeric_limits<int>::max() /
                                std::max({toPitch, fromPitch, kWord}));
  int64_t sliced = hasWords && atOnce > 1 ? rows - 1 : 0;
  auto *dense = static_cast<int32_t *>(ownTemporary());
  inPieces(sliced, atOnce, [&](int64_t first, int count) {
    auto rowsOf = [&](int64_t width) {
      return Shape{count, static_cast<int>(width / kWord)};
    };
    const Shape starts = {0, 0}, ends = rowsOf(bytes), steps = {1, 1};
    DTOPT_XPU_CALL(xdnn::strided_slice<int32_t>, context,
                   static_cast<const int32_t *>(from) +
                       first * fromPitch / kWord,
                   dense, rowsOf(fromPitch), starts, ends, steps);
    DTOPT_XPU_CALL(xdnn::strided_slice_view_update<int32_t>, context, dense,
                   static_cast<int32_t *>(to) + first * toPitch / kWord, ends,
                   rowsOf(toPitch), starts, ends, steps);
  });
  for (int64_t row = sliced; row < rows; ++row)
    copy(static_cast<char *>(to) + row * toPitch,
         static_cast<const char *>(from) + row * fromPitch, bytes);
}

// xpu_memcpy does not wait for the stream.
void Xpu::copyToHost(void *host, const void *memory, size_t bytes) const {
  synchronize();
  DTOPT_XPU_CALL(xpu_memcpy, host, memory, bytes, XPU_DEVICE_TO_HOST);
}

void Xpu::copyFromHost(void *memory, const void *host, size_t bytes) const {
  synchronize();
  DTOPT_XPU_CALL(xpu_memcpy, memory, host, bytes, XPU_HOST_TO_DEVICE);
}

void Xpu::synchronize() const {
  if (isStuck)
    fail("XPU ", ordinal, " is stuck in a transfer that could not be aborted");
  DTOPT_XPU_CALL(xpu_wait, stream);
}

void Xpu::launch(const dtopt_launch &launch) {
  struct Restore {
    Xpu *outer;
    ~Restore() { launching = outer; }
  } restore{std::exchange(launching, this)};
  reinterpret_cast<dtopt_function>(launch.kernel)(launch.words);
}

} // namespace dtopt::runtime::xpu
