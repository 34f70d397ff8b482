// The innermost loops of tiled products, one for each instruction set.

#ifndef DTOPT_LIB_RUNTIME_CPU_TILES_H
#define DTOPT_LIB_RUNTIME_CPU_TILES_H

#include <cstdint>

namespace dtopt::runtime {

constexpr int64_t kTileSide = 32, kHalfTile = kTileSide / 2;

struct alignas(64) Tile {
  float at[kTileSide][kTileSide];
};

/// What a tile needs of an operand for 16 words of the inner dimension. A word
/// is an f32, or two bf16: term i in its low half, and term i + 16 in its high.
/// Each half has 16 of the tile's rows or columns. It is [row][word] on the
/// left, and [word][column] on the right.
struct alignas(64) Chunk {
  uint32_t halves[2][kHalfTile][kHalfTile];
};

/// Fetches the tiles that the sums will meet, a row at a time. All rows at once
/// would hold up the arithmetic.
struct Prefetcher {
  static constexpr int64_t kTiles = 3;
  const float *tiles[kTiles];
  uint64_t pitch, done;

  [[gnu::always_inline]] void fetch(int64_t rows) {
    for (; rows > 0 && done < kTiles * kTileSide; --rows, ++done) {
      const float *row = tiles[done / kTileSide] + done % kTileSide * pitch;
      __builtin_prefetch(row, 0, 2);
      __builtin_prefetch(row + kHalfTile, 0, 2);
    }
  }
};

/// Each sets `sums` to the product of `count` chunks of either side.
using SumTile = void(const Chunk *left, const Chunk *right, int64_t count,
                     Tile &sums, Prefetcher ahead);

/// These two give the same bits.
SumTile sumF32ByAvx2, sumF32ByAvx512;
SumTile sumBf16ByAvx512;
/// A thread calls it between the other two.
SumTile sumBf16ByAmx;
void beginAmx();
void endAmx();

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_TILES_H
