// Checks the memory accesses of one launch and finds their bytes.

#ifndef DTOPT_TEST_STANDINS_PTX_ADDRESSMAP_H
#define DTOPT_TEST_STANDINS_PTX_ADDRESSMAP_H

#include "Thread.h"

#include <map>

namespace dtopt::ptx {

/// Fills memory that has no value yet. As f32, f64 or an integer this is huge,
/// and unlike a NaN it survives a maximum.
constexpr std::byte kGarbage{0x7f};

class AddressMap {
public:
  AddressMap(const Program &program,
             const std::vector<std::vector<std::byte>> &parameters,
             Memory &memory);

  std::byte *resolve(int32_t accessIndex, uint64_t address, uint64_t size,
                     const Thread &thread) {
    Site &site = sites[accessIndex];
    uint64_t offset = address - site.block.begin;
    if (offset >= site.block.size || site.block.size - offset < size ||
        (address & (size - 1))) [[unlikely]] {
      lookUp(accessIndex, address, size);
      offset = address - site.block.begin;
    }
    site.range.add({address, address + size});
    return (site.isLocal ? thread.local + site.localOffset : site.block.bytes) +
           offset;
  }

  /// The bytes of all of a thread's .local variables.
  size_t localSize() const { return localBytes; }
  void spoilShared();
  void reportTouched();

private:
  struct Range {
    uint64_t begin = UINT64_MAX, end = 0;

    void add(Range other) {
      begin = other.begin < begin ? other.begin : begin;
      end = other.end > end ? other.end : end;
    }
  };

  /// The allocation that an instruction accessed last.
  struct Site {
    Memory::Block block{};
    Range range;
    size_t localOffset = 0;
    bool isLocal = false, isDevice = false;
  };

  void lookUp(int32_t accessIndex, uint64_t address, uint64_t size);
  Site findVariable(const Access &access, uint64_t address);
  void retire(int32_t accessIndex);

  const Program &program;
  Memory &memory;
  std::vector<Site> sites;
  /// By variable: its offset in `shared`, `arguments` or a thread's memory.
  std::vector<size_t> offsets;
  std::vector<std::byte> shared, arguments;
  size_t localBytes = 0;
  /// By instruction and allocation.
  std::map<std::pair<int32_t, uint64_t>, Range> touched;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_ADDRESSMAP_H
