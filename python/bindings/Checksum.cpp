// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A vectorized checksum. Replicas compare all their weights in each step, so it
// must keep up with memory, which a CRC does not. A plain sum would miss swaps
// and signs.

#include "Checksum.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace dtopt::python {

/// The sum of each word from byte `first` to `end`, mixed with a key for its
/// place. `first` is that of a word.
[[gnu::always_inline]] static inline uint64_t
sumWords(const char *bytes, uint64_t first, uint64_t end) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t sum = 0, word = 0, key = first / sizeof(word) * kGoldenRatio;
  auto add = [&] {
    key += kGoldenRatio;
    uint64_t mixed = word ^ key;
    sum += (mixed & UINT32_MAX) * (mixed >> 32U) + word;
  };
  for (uint64_t index = first / sizeof(word); index < end / sizeof(word);
       ++index) {
    std::memcpy(&word, bytes + index * sizeof(word), sizeof(word));
    add();
  }
  if (uint64_t rest = end % sizeof(word)) {
    word = 0;
    std::memcpy(&word, bytes + end - rest, rest);
    add();
  }
  return sum;
}

/// An ordinary store would first read the line that it overwrites.
[[gnu::always_inline]] static inline void
copyPastCache(char *to, const char *from, uint64_t size) {
  uint64_t done = 0;
#ifdef __x86_64__
  if (reinterpret_cast<uintptr_t>(to) % sizeof(__m128i) == 0)
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i))
      _mm_stream_si128(
          reinterpret_cast<__m128i *>(to + done),
          _mm_loadu_si128(reinterpret_cast<const __m128i *>(from + done)));
#endif
  std::memcpy(to + done, from + done, size - done);
}

/// It also copies the bytes, unless `copy` is null.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static uint64_t checksum(const char *bytes, uint64_t size, char *copy) {
  // Older cores read faster from several places than from one, and Zen 5 only
  // half as fast from four as from two. Small tensors lie side by side, and are
  // best read so.
  constexpr uint64_t kStreams = 2, kPiece = 512, kLine = 64, kAhead = 2048,
                     kLeastStream = 16384;
  uint64_t stream = size / kStreams / kPiece * kPiece, sum = size;
  stream = stream < kLeastStream ? 0 : stream;
  for (uint64_t done = 0; done < stream; done += kPiece)
    for (uint64_t at = done; at < kStreams * stream; at += stream) {
      for (uint64_t line = 0; line < kPiece; line += kLine)
        __builtin_prefetch(bytes + std::min(at + kAhead + line, size));
      if (copy)
        copyPastCache(copy + at, bytes + at, kPiece);
      sum += sumWords(bytes, at, at + kPiece);
    }
  uint64_t rest = kStreams * stream;
  if (copy && rest < size)
    std::memcpy(copy + rest, bytes + rest, size - rest);
  return sum + sumWords(bytes, rest, size);
}

static char *bytesAt(uintptr_t address) {
  return reinterpret_cast<char *>(address); // NOLINT(performance-no-int-to-ptr)
}

std::vector<uint64_t> checksums(const std::vector<uintptr_t> &addresses,
                                const std::vector<uint64_t> &sizes) {
  if (addresses.size() != sizes.size())
    throw std::invalid_argument("give one size for each address");
  std::vector<uint64_t> sums(sizes.size());
  for (size_t index = 0; index < sums.size(); ++index)
    sums[index] = checksum(bytesAt(addresses[index]), sizes[index], nullptr);
  return sums;
}

std::vector<uint64_t> copyWithChecksums(const std::vector<uintptr_t> &targets,
                                        const std::vector<uintptr_t> &sources,
                                        const std::vector<uint64_t> &sizes) {
  if (targets.size() != sizes.size() || sources.size() != sizes.size())
    throw std::invalid_argument("give one target and size for each source");
  std::vector<uint64_t> sums(sizes.size());
  for (size_t index = 0; index < sums.size(); ++index)
    sums[index] = checksum(bytesAt(sources[index]), sizes[index],
                           bytesAt(targets[index]));
#ifdef __x86_64__
  _mm_sfence();
#endif
  return sums;
}

} // namespace dtopt::python
