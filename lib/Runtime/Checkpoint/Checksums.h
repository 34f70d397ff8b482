#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H

#include "Safetensors.h"

#include <functional>
#include <optional>

namespace dtopt::runtime {

class Peers;

/// CRC-32, which starts from 0.
uint32_t extendChecksum(uint32_t checksum, const void *bytes, int64_t count);

/// Host memory through which data passes between a file and a device, a bounded
/// chunk at a time.
class Staging {
public:
  /// `move` puts the `count` bytes that follow the first `done` into `chunk`,
  /// and may pass them on.
  using Move = std::function<void(int64_t done, void *chunk, int64_t count)>;

  /// Gives the checksum of all `bytes`.
  uint32_t pass(int64_t bytes, const Move &move);

private:
  std::vector<char> chunk;
};

/// The checksums of whole tensors, from those of the ranks' stretches of them.
class Checksums {
public:
  /// `begin` is a place in the file's data.
  void add(int64_t begin, int64_t bytes, uint32_t checksum);
  /// Learns all ranks' stretches.
  void exchange(const Peers &peers);
  /// None if the stretches do not make up the tensor, or if ranks that have the
  /// same stretch disagree.
  std::optional<uint32_t> of(const safetensors::Tensor &tensor) const;

private:
  struct Stretch {
    int64_t begin, bytes, checksum;
    auto operator<=>(const Stretch &) const = default;
  };

  std::vector<Stretch> stretches;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKSUMS_H
