#include "Xpu.h"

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
  for (void *&temporary : temporaries)
    if (!temporary)
      temporary = allocate(DTOPT_XPU_CHUNK * sizeof(double));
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
      if (temporary)
        release(temporary);
    if (identity)
      release(identity);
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
