#include "Machine/Device.h"

namespace dtopt::standin {

int deviceCount() { return static_cast<int>(setting("STAND_IN_DEVICES", 8)); }

int &currentDevice() {
  thread_local int device = kNoDevice;
  return device;
}

void requireCurrent(int device, std::string_view what) {
  if (device != currentDevice())
    fail("wrong current device ",
         currentDevice() == kNoDevice ? "(none)" : text(currentDevice()),
         " for the ", what, " of device ", device);
}

uintptr_t newHandleTag() {
  static uintptr_t kinds = 0;
  return (0x5100 + ++kinds) << 48;
}

} // namespace dtopt::standin
