#include "Tiles.h"

#include <immintrin.h>
#include <initializer_list>

namespace dtopt::runtime {

/// Some rows by half of the columns, whose sums stay in registers.
template <int Rows>
[[gnu::target("avx2,fma")]] static void
sumRowsByAvx2(const Chunk *left, const Chunk *right, int64_t count, int64_t top,
              int64_t half, Tile &sums, Prefetcher &ahead) {
  __m256 low[Rows] = {}, high[Rows] = {};
  for (int64_t chunk = 0; chunk < count; ++chunk) {
    if constexpr (Rows == 6)
      ahead.fetch(1);
    const float *rows =
        reinterpret_cast<const float *>(left + chunk) + top * kHalfTile;
    const auto *columns =
        reinterpret_cast<const float *>(right[chunk].halves[half]);
#pragma GCC unroll 16
    for (int64_t word = 0; word < kHalfTile; ++word) {
      __m256 first = _mm256_load_ps(columns + word * kHalfTile),
             second = _mm256_load_ps(columns + word * kHalfTile + 8);
#pragma GCC unroll 8
      for (int64_t row = 0; row < Rows; ++row) {
        __m256 factor = _mm256_broadcast_ss(rows + row * kHalfTile + word);
        low[row] = _mm256_fmadd_ps(factor, first, low[row]);
        high[row] = _mm256_fmadd_ps(factor, second, high[row]);
      }
    }
  }
#pragma GCC unroll 8
  for (int64_t row = 0; row < Rows; ++row) {
    _mm256_store_ps(&sums.at[top + row][half * kHalfTile], low[row]);
    _mm256_store_ps(&sums.at[top + row][half * kHalfTile + 8], high[row]);
  }
}

void sumF32ByAvx2(const Chunk *left, const Chunk *right, int64_t count,
                  Tile &sums, Prefetcher ahead) {
  for (int64_t half = 0; half < 2; ++half) {
    for (int64_t top : {0, 6})
      sumRowsByAvx2<6>(left, right, count, top, half, sums, ahead);
    for (int64_t top : {12, 17, 22, 27})
      sumRowsByAvx2<5>(left, right, count, top, half, sums, ahead);
  }
}

} // namespace dtopt::runtime
