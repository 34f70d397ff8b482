// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A caching allocator with size classes, over the device's table.

#include "Memory.h"

#include "Error.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Limits.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace dtopt::runtime {

Buffer Memory::allocate(int64_t bytes) const {
  size_t size = std::max<int64_t>(bytes, 1);
  void *memory = nullptr;
  check(device.allocate(device.self, size, &memory));
  return {memory, [&owner = device, size](void *allocated) {
            owner.release(owner.self, allocated, size);
          }};
}

void Memory::zero(void *memory, int64_t bytes) const {
  if (bytes > 0)
    check(device.zero(device.self, memory, bytes));
}

void Memory::copy(void *to, const void *from, int64_t bytes) const {
  if (bytes > 0 && to != from)
    check(device.copy(device.self, to, from, bytes));
}

void Memory::copyToHost(void *host, const void *memory, int64_t bytes) const {
  if (bytes > 0)
    check(device.copy_to_host(device.self, host, memory, bytes));
}

void Memory::copyFromHost(void *memory, const void *host, int64_t bytes) const {
  if (bytes > 0)
    check(device.copy_from_host(device.self, memory, host, bytes));
}

/// Eight sizes in each power of two let tensors of dynamic shape share blocks.
static int64_t blockSizeFor(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxElements * int64_t{sizeof(double)})
    fail("cannot allocate ", bytes, " bytes");
  int64_t size = std::max(bytes, kBufferAlignment);
  return alignBuffer(
      roundUp(size, static_cast<int64_t>(std::bit_floor<uint64_t>(size)) / 8));
}

void *Memory::borrow(int64_t bytes) {
  int64_t size = blockSizeFor(bytes);
  std::vector<void *> &unused = unusedBySize[size];
  if (unused.empty()) {
    void *block = pooled.emplace_back(allocate(size)).get();
    sizes[block] = size;
    return block;
  }
  void *block = unused.back();
  unused.pop_back();
  return block;
}

void Memory::giveBack(void *memory) {
  unusedBySize[sizes.at(memory)].push_back(memory);
}

Buffer Memory::lease(int64_t bytes) {
  return {borrow(bytes), [this](void *block) { giveBack(block); }};
}

void Memory::reserveScalars() {
  constexpr int64_t kBlocks = 256;
  auto *slab = static_cast<char *>(
      pooled.emplace_back(allocate(kBlocks * kBufferAlignment)).get());
  for (int64_t index = 0; index < kBlocks; ++index) {
    sizes[slab + index * kBufferAlignment] = kBufferAlignment;
    giveBack(slab + index * kBufferAlignment);
  }
}

void *Memory::global(const void *host, int64_t bytes) {
  Buffer &copy = globals[host];
  if (!copy) {
    copy = allocate(bytes);
    copyFromHost(copy.get(), host, bytes);
  }
  return copy.get();
}

Buffer Memory::allocateForProgram(int64_t bytes) const {
  if (!hasTensorsOnHost)
    return allocate(bytes);
  void *memory = std::calloc(std::max<int64_t>(bytes, 1), 1);
  if (!memory)
    throw std::bad_alloc();
  return {memory, std::free};
}

Buffer Memory::leaseForProgram(int64_t bytes) {
  return hasTensorsOnHost ? allocateForProgram(bytes) : lease(bytes);
}

void Memory::readForProgram(void *host, const void *memory,
                            int64_t bytes) const {
  if (hasTensorsOnHost)
    std::memcpy(host, memory, bytes);
  else
    copyToHost(host, memory, bytes);
}

void Memory::writeForProgram(void *memory, const void *host,
                             int64_t bytes) const {
  if (!hasTensorsOnHost)
    copyFromHost(memory, host, bytes);
  else if (bytes > 0)
    std::memcpy(memory, host, bytes);
}

Buffer Memory::copyForProgram(std::span<const std::byte> bytes) const {
  Buffer copy = allocateForProgram(std::ssize(bytes));
  writeForProgram(copy.get(), bytes.data(), std::ssize(bytes));
  return copy;
}

} // namespace dtopt::runtime
