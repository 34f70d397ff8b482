// The part of Kunlun's runtime (XRE) that the stand-in has.
//
// Names and argument orders are the SDK's. Apart from success, the values of
// the enumerators are not, so code that assumes them breaks here.

#ifndef DTOPT_TEST_STANDINS_XPU_RUNTIME_H
#define DTOPT_TEST_STANDINS_XPU_RUNTIME_H

#include <cstdint>

using XPUStream = void *;
using XPUEvent = void *;

/// Functions return these negated.
enum XPUError_t {
  XPU_SUCCESS = 0,
  XPUERR_INVALID_DEVICE = 911,
  XPUERR_INVALID_PARAM = 919,
  XPUERR_NOMEM = 929,
};

enum XPUMemoryKind { XPU_MEM_MAIN = 41 };

enum XPUMemcpyKind {
  XPU_DEVICE_TO_HOST = 53,
  XPU_HOST_TO_DEVICE = 59,
  XPU_DEVICE_TO_DEVICE = 61,
};

extern "C" {

const char *xpu_strerror(int status);

int xpu_device_count(int *count);
int xpu_set_device(int device);
int xpu_current_device(int *device);

int xpu_malloc(void **memory, uint64_t bytes,
               XPUMemoryKind kind = XPU_MEM_MAIN);
int xpu_free(void *memory);
/// Copies at once, whatever the streams still have to do.
int xpu_memcpy(void *to, const void *from, uint64_t bytes, XPUMemcpyKind kind);

int xpu_stream_create(XPUStream *stream);
int xpu_stream_destroy(XPUStream stream);
int xpu_wait(XPUStream stream = nullptr);

int xpu_event_create(XPUEvent *event);
int xpu_event_destroy(XPUEvent event);
int xpu_event_record(XPUEvent event, XPUStream stream = nullptr);
int xpu_event_wait(XPUEvent event);
int xpu_stream_wait_event(XPUStream stream, XPUEvent event);
}

#endif // DTOPT_TEST_STANDINS_XPU_RUNTIME_H
