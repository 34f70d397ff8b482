// The devices, and the objects that belong to one.

#ifndef DTOPT_TEST_STANDINS_MACHINE_DEVICE_H
#define DTOPT_TEST_STANDINS_MACHINE_DEVICE_H

#include "Machine/Call.h"

#include <bit>
#include <cstdint>
#include <map>

namespace dtopt::standin {

constexpr int kNoDevice = -1;

int deviceCount();
/// Of this thread. It starts as `kNoDevice`.
int &currentDevice();
void requireCurrent(int device, std::string_view what);

/// Counts from 1 for each kind of object, in the order of creation. Null is 0.
inline uint32_t numberOf(const void *handle) {
  return static_cast<uint32_t>(std::bit_cast<uintptr_t>(handle));
}

/// The high bits of a kind's handles, which no address and no other kind has.
uintptr_t newHandleTag();

/// Objects behind opaque handles. `T::kName` names them in messages. A handle
/// is never reused, and works only while its creator's device is current.
template <typename T>
class Handles {
public:
  template <typename Handle>
  void add(Handle *handle, T object) {
    objects.emplace(++last, Owned{currentDevice(), std::move(object)});
    *handle = std::bit_cast<Handle>(last);
  }

  T &operator[](const void *handle) {
    auto found = objects.find(std::bit_cast<uintptr_t>(handle));
    if (found == objects.end())
      fail("destroyed or unknown ", T::kName);
    requireCurrent(found->second.device, T::kName);
    return found->second.object;
  }

  T remove(const void *handle) {
    T object = std::move((*this)[handle]);
    objects.erase(std::bit_cast<uintptr_t>(handle));
    return object;
  }

private:
  struct Owned {
    int device;
    T object;
  };
  std::map<uintptr_t, Owned> objects;
  uintptr_t last = newHandleTag();
};

template <typename T>
[[gnu::visibility("hidden")]] Handles<T> &all() {
  return the<Handles<T>>();
}

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_DEVICE_H
