#include "Machine/Memory.h"

#include "Machine/Device.h"

#include <algorithm>
#include <csignal>
#include <sys/mman.h>
#include <unistd.h>

namespace dtopt::standin {
namespace {

constexpr uint64_t kSpace = uint64_t{256} << 30;
constexpr uint64_t kLargestAllocation = uint64_t{16} << 30;
constexpr uint64_t kPage = 4096, kAlignment = 256;

Address spaceBegin = 0;
struct sigaction earlierHandler;

void onFault(int signal, siginfo_t *info, void *context) {
  if (info->si_code > 0 && addressOf(info->si_addr) - spaceBegin < kSpace) {
    constexpr std::string_view message =
        "stand-in: host access to device memory\n";
    [[maybe_unused]] auto written = write(2, message.data(), message.size());
    _exit(1);
  }
  if (earlierHandler.sa_flags & SA_SIGINFO)
    return earlierHandler.sa_sigaction(signal, info, context);
  if (earlierHandler.sa_handler != SIG_DFL &&
      earlierHandler.sa_handler != SIG_IGN)
    return earlierHandler.sa_handler(signal);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Addresses are never reused, so a stale one is always recognized.
struct Heap {
  Heap() {
    void *space = mmap(nullptr, kSpace, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
      fail("cannot reserve addresses for device memory");
    next = spaceBegin = addressOf(space);
    struct sigaction handler = {};
    handler.sa_sigaction = onFault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &earlierHandler);
  }

  Address next;
  std::map<Address, Allocation> allocations;
};

Allocation &liveAllocationAt(Address address) {
  auto &allocations = the<Heap>().allocations;
  if (address - spaceBegin >= kSpace)
    fail(address ? "host" : "null", " pointer used as device memory");
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin())
    fail("out of bounds: before the first allocation");
  Allocation &allocation = std::prev(after)->second;
  if (address - allocation.begin >= allocation.size)
    fail("out of bounds: offset ", address - allocation.begin,
         " of an allocation of ", allocation.size, " bytes");
  if (allocation.bytes.empty())
    fail("use of freed device memory");
  return allocation;
}

void checkBounds(const Allocation &allocation, Address address, uint64_t size) {
  uint64_t offset = address - allocation.begin;
  if (size > allocation.size - offset)
    fail("out of bounds: ", size, " bytes at offset ", offset,
         " of an allocation of ", allocation.size, " bytes");
}

} // namespace

bool takesHostMemory() {
  static const bool isOn = setting("STAND_IN_HOST_MEMORY", 0) != 0;
  return isOn;
}

bool hasConflict(Accesses accesses) {
  std::erase_if(accesses, [](const Access &access) { return !access.size; });
  std::ranges::sort(accesses, {}, &Access::begin);
  Address usedUpTo = 0, writtenUpTo = 0;
  for (const Access &access : accesses) {
    if (access.begin < (access.isWrite ? usedUpTo : writtenUpTo))
      return true;
    usedUpTo = std::max(usedUpTo, access.end());
    if (access.isWrite)
      writtenUpTo = access.end();
  }
  return false;
}

Address allocate(uint64_t size) {
  auto &heap = the<Heap>();
  // No better aligned than promised, and with a gap before it.
  Address begin = heap.next + kPage + kAlignment;
  if (size > kLargestAllocation || begin + size > spaceBegin + kSpace)
    return 0;
  heap.next = (begin + size + kPage - 1) / kPage * kPage;
  // All ones are a NaN of every float type.
  heap.allocations[begin] = {begin, size, currentDevice(),
                             std::vector(size, std::byte{0xff})};
  return begin;
}

void release(Address begin) {
  Allocation &allocation = allocationAt(begin, currentDevice());
  if (allocation.begin != begin)
    fail("free of a pointer into the middle of an allocation");
  allocation.bytes = std::vector<std::byte>();
}

void releaseAll(int device) {
  for (auto &[begin, allocation] : the<Heap>().allocations)
    if (allocation.device == device)
      allocation.bytes = std::vector<std::byte>();
}

Allocation &allocationAt(Address address, int device) {
  Allocation &allocation = liveAllocationAt(address);
  if (allocation.device != device)
    fail("wrong current device ", device, " for the memory of device ",
         allocation.device);
  return allocation;
}

void checkAccess(const Access &access, int device) {
  if (access.size && !takesHostMemory())
    checkBounds(allocationAt(access.begin, device), access.begin, access.size);
}

void checkAlignment(Address address, uint64_t alignment) {
  if (address % alignment)
    fail("misaligned: a pointer is not a multiple of ", alignment);
}

std::byte *bytesAt(Address address, uint64_t size) {
  if (!size)
    return nullptr;
  if (takesHostMemory() && (spaceBegin == 0 || address - spaceBegin >= kSpace))
    return std::bit_cast<std::byte *>(address);
  Allocation &allocation = liveAllocationAt(address);
  checkBounds(allocation, address, size);
  return allocation.bytes.data() + (address - allocation.begin);
}

} // namespace dtopt::standin
