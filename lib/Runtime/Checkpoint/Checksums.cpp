#include "Checksums.h"

#include "Peers.h"

#include <algorithm>
#include <zlib.h>

namespace dtopt::runtime {

constexpr int64_t kChunkBytes = 4 << 20;

uint32_t extendChecksum(uint32_t checksum, const void *bytes, int64_t count) {
  return crc32_z(checksum, static_cast<const Bytef *>(bytes), count);
}

uint32_t Staging::pass(int64_t bytes, const Move &move) {
  chunk.resize(std::clamp(bytes, std::ssize(chunk), kChunkBytes));
  uint32_t checksum = 0;
  for (int64_t done = 0; done < bytes; done += kChunkBytes) {
    int64_t count = std::min(bytes - done, kChunkBytes);
    move(done, chunk.data(), count);
    checksum = extendChecksum(checksum, chunk.data(), count);
  }
  return checksum;
}

void Checksums::add(int64_t begin, int64_t bytes, uint32_t checksum) {
  if (bytes > 0)
    stretches.push_back({begin, bytes, checksum});
}

void Checksums::exchange(const Peers &peers) {
  stretches = peers.gatherItems(stretches);
  std::ranges::sort(stretches);
  stretches.erase(std::ranges::unique(stretches).begin(), stretches.end());
}

std::optional<uint32_t> Checksums::of(const safetensors::Tensor &tensor) const {
  auto from = [&](int64_t place) {
    return std::ranges::lower_bound(stretches, place, {}, &Stretch::begin);
  };
  uint32_t checksum = 0;
  int64_t next = tensor.begin;
  for (const Stretch &stretch : std::span(from(next), from(tensor.end))) {
    if (stretch.begin != next)
      return std::nullopt;
    checksum = crc32_combine(checksum, stretch.checksum, stretch.bytes);
    next += stretch.bytes;
  }
  return next == tensor.end ? std::optional(checksum) : std::nullopt;
}

} // namespace dtopt::runtime
