// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// CRC-32s of tensors of which each rank reads or writes only a part.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H

#include "Safetensors.h"

#include <functional>
#include <optional>

namespace dtopt::runtime {

class Peers;

/// CRC-32, which starts from 0.
uint32_t extendChecksum(uint32_t checksum, const void *bytes, int64_t count);

/// What some of a tensor's bytes, which need not be contiguous, add to its
/// checksum. A CRC is linear, so the parts of all ranks combine into it.
struct PartialChecksum {
  /// Takes the next bytes. `place` is in the file's data.
  void add(int64_t place, const void *data, int64_t count);

  /// The places of the first byte and after the last.
  int64_t begin = 0, end = 0;
  int64_t bytes = 0, checksum = 0;

  auto operator<=>(const PartialChecksum &) const = default;
};

/// Host memory through which data passes between a file and a device, a bounded
/// chunk at a time.
class Staging {
public:
  /// `move` passes on the `count` bytes that follow the first `done`.
  using Move = std::function<void(int64_t done, char *chunk, int64_t count)>;

  void pass(int64_t bytes, const Move &move);

private:
  std::vector<char> chunk;
};

/// The checksums of whole tensors, from the ranks' partial checksums.
class Checksums {
public:
  void add(const PartialChecksum &part);
  /// All-gathers the partial checksums.
  void exchange(const Peers &peers);
  /// None if the parts do not cover the tensor, or if ranks that have the same
  /// bytes disagree.
  std::optional<uint32_t> of(const safetensors::Tensor &tensor) const;

private:
  std::vector<PartialChecksum> parts;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H
