// What the XPU libraries' entry points share.

#ifndef DTOPT_TEST_STANDINS_XPU_XRE_H
#define DTOPT_TEST_STANDINS_XPU_XRE_H

#include "Machine/Device.h"
#include "Machine/Stream.h"

#include "xpu/runtime.h"

namespace dtopt::standin::xpu {

/// A thread that has chosen no device is on device 0.
inline void defaultToFirstDevice() {
  if (currentDevice() == kNoDevice)
    currentDevice() = 0;
}

template <typename Status, typename Arguments, typename Body>
Status callXpu(std::string_view function, const Arguments &arguments,
               Status error, const Body &body) {
  defaultToFirstDevice();
  return call(function, arguments, error, body);
}

inline std::string describe(XPUStream stream) {
  return text("stream=", numberOf(stream));
}

/// Checks that BKCL and XDNN have used no other stream that still exists.
void requireOnlyStream(XPUStream stream);

} // namespace dtopt::standin::xpu

#endif // DTOPT_TEST_STANDINS_XPU_XRE_H
