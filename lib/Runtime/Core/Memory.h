// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Allocation and copies on a device.

#ifndef DTOPT_LIB_RUNTIME_CORE_MEMORY_H
#define DTOPT_LIB_RUNTIME_CORE_MEMORY_H

#include "dtopt-c/Backend.h"

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace dtopt::runtime {

/// Owns memory, and returns it to its allocator or pool.
using Buffer = std::unique_ptr<void, std::function<void(void *)>>;

/// A job's memory on its device, and its program memory (see dtopt-c/Module.h).
class Memory {
public:
  explicit Memory(const dtopt_device &device) : device(device) {}

  /// Zeroed memory of the device.
  Buffer allocate(int64_t bytes) const;
  void zero(void *memory, int64_t bytes) const;
  void copy(void *to, const void *from, int64_t bytes) const;
  void copyToHost(void *host, const void *memory, int64_t bytes) const;
  void copyFromHost(void *memory, const void *host, int64_t bytes) const;

  /// Pooled device memory. A returned block is reused even if work on it is
  /// pending, since the device runs work in order.
  void *borrow(int64_t bytes);
  void giveBack(void *memory);
  Buffer lease(int64_t bytes);
  /// Sets aside enough small blocks for the scalars of a step.
  void reserveScalars();
  /// The one copy on the device of the host's memory at `host`.
  void *global(const void *host, int64_t bytes);

  bool hasTensorsOnHost = false;
  /// Zeroed program memory.
  Buffer allocateForProgram(int64_t bytes) const;
  Buffer leaseForProgram(int64_t bytes);
  void readForProgram(void *host, const void *memory, int64_t bytes) const;
  void writeForProgram(void *memory, const void *host, int64_t bytes) const;
  template <typename Item>
  Buffer copyForProgram(const std::vector<Item> &items) const {
    return copyForProgram(std::as_bytes(std::span(items)));
  }

private:
  Buffer copyForProgram(std::span<const std::byte> bytes) const;

  const dtopt_device &device;
  std::vector<Buffer> pooled;
  std::unordered_map<int64_t, std::vector<void *>> unusedBySize;
  std::unordered_map<void *, int64_t> sizes;
  std::unordered_map<const void *, Buffer> globals;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_MEMORY_H
