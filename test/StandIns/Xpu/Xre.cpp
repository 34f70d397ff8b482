// The stand-in for Kunlun's runtime.

#include "Xpu/Xre.h"

#include <algorithm>
#include <optional>

using namespace dtopt::standin;
using namespace dtopt::standin::xpu;

namespace {

struct Event {
  static constexpr const char *kName = "event";
  MarkRef mark;
};

std::optional<XPUStream> onlyStream;

template <typename Body>
int callRuntime(std::string_view function, const std::string &arguments,
                const Body &body) {
  return callXpu<int>(function, arguments, -XPUERR_INVALID_PARAM, [&]() -> int {
    if (currentDevice() >= deviceCount())
      return -XPUERR_INVALID_DEVICE;
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return XPU_SUCCESS;
    } else {
      return body();
    }
  });
}

std::string describeEvent(XPUEvent event) {
  return text("event=", numberOf(event));
}

MarkRef markOf(XPUEvent event) {
  MarkRef mark = all<Event>()[event].mark;
  if (!mark)
    fail("unverified: a wait for an event that was never recorded");
  return mark;
}

} // namespace

void xpu::requireOnlyStream(XPUStream stream) {
  if (onlyStream && *onlyStream != stream)
    fail("BKCL and XDNN must use one stream, and have used ",
         describe(*onlyStream));
  onlyStream = stream;
}

const char *xpu_strerror(int status) {
  Call(__func__).begin("");
  switch (std::abs(status)) {
  case XPU_SUCCESS:
    return "success";
  case XPUERR_INVALID_DEVICE:
    return "no such XPU device";
  case XPUERR_INVALID_PARAM:
    return "invalid parameter";
  case XPUERR_NOMEM:
    return "out of device memory";
  default:
    return "unknown error";
  }
}

int xpu_device_count(int *count) {
  return callXpu<int>(__func__, "", -XPUERR_INVALID_PARAM, [&] {
    *count = deviceCount();
    return XPU_SUCCESS;
  });
}

int xpu_set_device(int device) {
  return callRuntime(__func__, text("device=", device), [&]() -> int {
    if (device < 0 || device >= deviceCount())
      return -XPUERR_INVALID_DEVICE;
    currentDevice() = device;
    return XPU_SUCCESS;
  });
}

int xpu_current_device(int *device) {
  return callRuntime(__func__, "", [&] { *device = currentDevice(); });
}

int xpu_malloc(void **memory, uint64_t size, XPUMemoryKind kind) {
  return callRuntime(__func__, text("bytes=", size), [&] {
    if (kind != XPU_MEM_MAIN)
      fail("unknown kind of memory ", kind);
    if (size == 0)
      fail("unverified: an allocation of 0 bytes");
    *memory = std::bit_cast<void *>(allocate(size));
    return *memory ? XPU_SUCCESS : -XPUERR_NOMEM;
  });
}

int xpu_free(void *memory) {
  return callRuntime(__func__, "", [&] {
    synchronizeDevice(currentDevice());
    release(addressOf(memory));
  });
}

int xpu_memcpy(void *to, const void *from, uint64_t size, XPUMemcpyKind kind) {
  bool isToDevice = kind == XPU_HOST_TO_DEVICE || kind == XPU_DEVICE_TO_DEVICE;
  bool isFromDevice =
      kind == XPU_DEVICE_TO_HOST || kind == XPU_DEVICE_TO_DEVICE;
  std::string arguments =
      text("bytes=", size, " from=", isFromDevice ? "device" : "host",
           " to=", isToDevice ? "device" : "host");
  return callRuntime(__func__, arguments, [&] {
    if (!isToDevice && !isFromDevice)
      fail("unknown kind of copy ", kind);
    if (size == 0)
      fail("unverified: a copy of 0 bytes");
    Accesses accesses{reads(addressOf(from), isFromDevice ? size : 0),
                      writes(addressOf(to), isToDevice ? size : 0)};
    if (hasConflict(accesses))
      fail("overlap of a copy's source and destination");
    accessFromHost(accesses);
    std::copy_n(isFromDevice ? bytesAt(addressOf(from), size)
                             : static_cast<const std::byte *>(from),
                size,
                isToDevice ? bytesAt(addressOf(to), size)
                           : static_cast<std::byte *>(to));
  });
}

int xpu_stream_create(XPUStream *stream) {
  return callRuntime(__func__, "", [&] { *stream = Stream::createHandle(); });
}

int xpu_stream_destroy(XPUStream stream) {
  return callRuntime(__func__, describe(stream), [&] {
    Stream::destroyHandle(stream);
    if (onlyStream == stream)
      onlyStream.reset();
  });
}

int xpu_wait(XPUStream stream) {
  return callRuntime(__func__, describe(stream),
                     [&] { Stream::of(stream).synchronize(); });
}

int xpu_event_create(XPUEvent *event) {
  return callRuntime(__func__, "", [&] { all<Event>().add(event, {}); });
}

int xpu_event_destroy(XPUEvent event) {
  return callRuntime(__func__, describeEvent(event),
                     [&] { all<Event>().remove(event); });
}

int xpu_event_record(XPUEvent event, XPUStream stream) {
  return callRuntime(
      __func__, describeEvent(event) + ' ' + describe(stream),
      [&] { all<Event>()[event].mark = Stream::of(stream).mark(); });
}

int xpu_event_wait(XPUEvent event) {
  return callRuntime(__func__, describeEvent(event),
                     [&] { synchronize(*markOf(event)); });
}

int xpu_stream_wait_event(XPUStream stream, XPUEvent event) {
  return callRuntime(__func__, describe(stream) + ' ' + describeEvent(event),
                     [&] { Stream::of(stream).waitFor(markOf(event)); });
}
