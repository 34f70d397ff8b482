// The whole file is compiled for AVX-512 and AMX, so it must share no inline
// function with others. The tests also compile it against a stand-in for
// <immintrin.h>.

#include "Tiles.h"

#include <immintrin.h>

namespace dtopt::runtime {

/// Eight rows at a time: 16 sums in flight hide the latency of `add`.
template <typename Add>
static void sumByAvx512(const Chunk *left, const Chunk *right, int64_t count,
                        Tile &sums, Prefetcher ahead, const Add &add) {
  constexpr int64_t kRows = 8;
  for (int64_t top = 0; top < kTileSide; top += kRows) {
    __m512 low[kRows] = {}, high[kRows] = {};
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      ahead.fetch(2);
      const auto *rows = left[chunk].halves[top / kHalfTile] + top % kHalfTile;
#pragma GCC unroll 4
      for (int64_t word = 0; word < kHalfTile; ++word) {
        __m512i first = _mm512_load_si512(right[chunk].halves[0][word]),
                second = _mm512_load_si512(right[chunk].halves[1][word]);
#pragma GCC unroll 8
        for (int64_t row = 0; row < kRows; ++row) {
          __m512i factor = _mm512_set1_epi32(static_cast<int>(rows[row][word]));
          low[row] = add(low[row], factor, first);
          high[row] = add(high[row], factor, second);
        }
      }
    }
#pragma GCC unroll 8
    for (int64_t row = 0; row < kRows; ++row) {
      _mm512_store_ps(&sums.at[top + row][0], low[row]);
      _mm512_store_ps(&sums.at[top + row][kHalfTile], high[row]);
    }
  }
}

void sumF32ByAvx512(const Chunk *left, const Chunk *right, int64_t count,
                    Tile &sums, Prefetcher ahead) {
  sumByAvx512(left, right, count, sums, ahead,
              [](__m512 sum, __m512i a, __m512i b) {
                return _mm512_fmadd_ps(_mm512_castsi512_ps(a),
                                       _mm512_castsi512_ps(b), sum);
              });
}

void sumBf16ByAvx512(const Chunk *left, const Chunk *right, int64_t count,
                     Tile &sums, Prefetcher ahead) {
  sumByAvx512(left, right, count, sums, ahead,
              [](__m512 sum, __m512i a, __m512i b) {
                return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a),
                                        reinterpret_cast<__m512bh>(b));
              });
}

void beginAmx() {
  struct alignas(64) Configuration {
    uint8_t palette, startRow, reserved[14];
    uint16_t rowBytes[16];
    uint8_t rows[16];
  };
  static constexpr Configuration kEightFullTiles = {
      .palette = 1,
      .rowBytes = {64, 64, 64, 64, 64, 64, 64, 64},
      .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  _tile_loadconfig(&kEightFullTiles);
}

void endAmx() { _tile_release(); }

/// Registers 0 to 3 have the quarters of the sums, 4 and 5 the left halves, and
/// 6 and 7 the right ones.
void sumBf16ByAmx(const Chunk *left, const Chunk *right, int64_t count,
                  Tile &sums, Prefetcher ahead) {
  constexpr int64_t kPitch = sizeof(left->halves[0][0]),
                    kSumPitch = sizeof(sums.at[0]);
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t chunk = 0; chunk < count; ++chunk) {
    ahead.fetch(4);
    _tile_loadd(4, left[chunk].halves[0], kPitch);
    _tile_loadd(6, right[chunk].halves[0], kPitch);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, right[chunk].halves[1], kPitch);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, left[chunk].halves[1], kPitch);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, &sums.at[0][0], kSumPitch);
  _tile_stored(1, &sums.at[0][kHalfTile], kSumPitch);
  _tile_stored(2, &sums.at[kHalfTile][0], kSumPitch);
  _tile_stored(3, &sums.at[kHalfTile][kHalfTile], kSumPitch);
}

} // namespace dtopt::runtime
