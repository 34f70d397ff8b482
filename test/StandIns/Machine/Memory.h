// Device memory. Its addresses fault on the host; the bytes are elsewhere.

#ifndef DTOPT_TEST_STANDINS_MACHINE_MEMORY_H
#define DTOPT_TEST_STANDINS_MACHINE_MEMORY_H

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dtopt::standin {

using Address = uint64_t;

inline Address addressOf(const void *pointer) {
  return std::bit_cast<Address>(pointer);
}

struct Allocation {
  Address begin;
  uint64_t size;
  int device;
  /// Empty once freed.
  std::vector<std::byte> bytes;
};

struct Access {
  Address begin;
  uint64_t size;
  bool isWrite;

  Address end() const { return begin + size; }
  bool overlaps(const Access &other) const {
    return size && other.size && begin < other.end() && other.begin < end();
  }
  bool conflictsWith(const Access &other) const {
    return (isWrite || other.isWrite) && overlaps(other);
  }
};
using Accesses = std::vector<Access>;

inline Access reads(Address begin, uint64_t size) {
  return {begin, size, false};
}
inline Access writes(Address begin, uint64_t size) {
  return {begin, size, true};
}

/// Whether the host's memory counts as the device's, and work runs at once.
bool takesHostMemory();

/// Whether any write overlaps another of `accesses`.
bool hasConflict(Accesses accesses);

/// On the current device, and full of NaNs. 0 if there is no room.
Address allocate(uint64_t size);
void release(Address begin);
void releaseAll(int device);

/// The live allocation of `device` that holds `address`.
Allocation &allocationAt(Address address, int device);
/// Checks that one live allocation of `device` holds all of `access`.
void checkAccess(const Access &access, int device);
void checkAlignment(Address address, uint64_t alignment);

/// The bytes behind a range that was checked. Null if it is empty.
std::byte *bytesAt(Address address, uint64_t size);

template <typename T>
T *elementsAt(Address address, uint64_t count) {
  return reinterpret_cast<T *>(bytesAt(address, count * sizeof(T)));
}

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_MEMORY_H
