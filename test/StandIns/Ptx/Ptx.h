// Runs PTX kernels on the host, so that tests need no GPU.
//
// Faults are std::runtime_error and name the kernel and the line of PTX.

#ifndef DTOPT_TEST_STANDINS_PTX_PTX_H
#define DTOPT_TEST_STANDINS_PTX_PTX_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace dtopt::ptx {

/// The device's memory. Addresses from 2^62 up are the interpreter's own.
struct Memory {
  struct Block {
    uint64_t begin, size;
    std::byte *bytes;
  };

  virtual ~Memory() = default;
  /// The whole allocation that holds `address`. Throws or exits if there is
  /// none.
  virtual Block find(uint64_t address) = 0;
  /// Called after a launch with each range that it read or wrote. A range spans
  /// all that one instruction accessed in one allocation, gaps included.
  virtual void touched(uint64_t begin, uint64_t end, bool isWrite) = 0;
};

using Extent = std::array<uint32_t, 3>;

struct Program;

class Kernel {
public:
  explicit Kernel(std::shared_ptr<const Program> program)
      : program(std::move(program)) {}

  const std::string &name() const;
  const std::vector<size_t> &parameterSizes() const;
  /// From .maxntid or .reqntid; 0 if the kernel has neither.
  uint32_t maxThreads() const;
  void run(Extent grid, Extent block,
           const std::vector<std::vector<std::byte>> &parameters,
           Memory &memory) const;

private:
  std::shared_ptr<const Program> program;
};

class Module {
public:
  explicit Module(std::string_view text);

  /// Null if there is no such kernel.
  const Kernel *find(std::string_view name) const;

private:
  std::vector<Kernel> kernels;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_PTX_H
