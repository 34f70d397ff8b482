// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Combines the ranks' partial CRCs with zlib, and stages data in chunks.

#include "Checksums.h"

#include "Peers.h"

#include <algorithm>
#include <zlib.h>

namespace dtopt::runtime {

constexpr int64_t kChunkBytes = 4 << 20;

uint32_t extendChecksum(uint32_t checksum, const void *bytes, int64_t count) {
  return crc32_z(checksum, static_cast<const Bytef *>(bytes), count);
}

void PartialChecksum::add(int64_t place, const void *data, int64_t count) {
  if (bytes == 0)
    begin = end = place;
  uint32_t own = extendChecksum(0, data, count);
  checksum =
      static_cast<int64_t>(crc32_combine(checksum, own, place + count - end));
  end = place + count;
  bytes += count;
}

void Staging::pass(int64_t bytes, const Move &move) {
  chunk.resize(std::clamp(bytes, std::ssize(chunk), kChunkBytes));
  for (int64_t done = 0; done < bytes; done += kChunkBytes)
    move(done, chunk.data(), std::min(bytes - done, kChunkBytes));
}

void Checksums::add(const PartialChecksum &part) {
  if (part.bytes > 0)
    parts.push_back(part);
}

void Checksums::exchange(const Peers &peers) {
  parts = peers.gatherItems(parts);
  std::ranges::sort(parts);
  parts.erase(std::ranges::unique(parts).begin(), parts.end());
}

std::optional<uint32_t> Checksums::of(const safetensors::Tensor &tensor) const {
  auto from = [&](int64_t place) {
    return std::ranges::lower_bound(parts, place, {}, &PartialChecksum::begin);
  };
  uint32_t checksum = 0;
  int64_t bytes = 0;
  for (const PartialChecksum &part :
       std::span(from(tensor.begin), from(tensor.end))) {
    if (part.end > tensor.end)
      return std::nullopt;
    checksum ^= crc32_combine(part.checksum, 0, tensor.end - part.end);
    bytes += part.bytes;
  }
  return bytes == tensor.bytes() ? std::optional(checksum) : std::nullopt;
}

} // namespace dtopt::runtime
