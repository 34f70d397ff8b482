// A stand-in for the instructions in TilesAvx512.cpp, after the pseudocode in
// Intel's manual. It does not flush subnormal numbers.

#ifndef DTOPT_TEST_STANDINS_PROCESSOR_IMMINTRIN_H
#define DTOPT_TEST_STANDINS_PROCESSOR_IMMINTRIN_H

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

using __m512 = float __attribute__((vector_size(64)));
using __m512i = uint32_t __attribute__((vector_size(64)));
using __m512bh = uint16_t __attribute__((vector_size(64)));

namespace stand_in {

static void expect(bool holds, const char *fault) {
  if (holds)
    return;
  std::fprintf(stderr, "stand-in: %s\n", fault);
  std::_Exit(1);
}

static void expectAligned(const void *address) {
  expect(reinterpret_cast<uintptr_t>(address) % 64 == 0, "misaligned vector");
}

static __m512 evenOf(__m512i pairs) {
  return reinterpret_cast<__m512>(pairs << 16);
}
static __m512 oddOf(__m512i pairs) {
  return reinterpret_cast<__m512>(pairs >> 16 << 16);
}

static thread_local __m512i tiles[8][16];
static thread_local uint8_t configuration[64];

/// Only whole tiles of palette 1 are modelled.
static __m512i *rowsOf(int tile) {
  expect(configuration[0] == 1 && configuration[16 + 2 * tile] == 64 &&
             configuration[48 + tile] == 16,
         "a tile that is not configured");
  return tiles[tile];
}

} // namespace stand_in

static __m512i _mm512_load_si512(const void *address) {
  stand_in::expectAligned(address);
  __m512i words;
  std::memcpy(&words, address, sizeof(words));
  return words;
}

static void _mm512_store_ps(void *address, __m512 values) {
  stand_in::expectAligned(address);
  std::memcpy(address, &values, sizeof(values));
}

static __m512i _mm512_set1_epi32(int word) {
  return __m512i{} + static_cast<uint32_t>(word);
}

static __m512 _mm512_castsi512_ps(__m512i words) {
  return reinterpret_cast<__m512>(words);
}

static __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 sums) {
  for (int lane = 0; lane < 16; ++lane)
    sums[lane] = __builtin_fmaf(a[lane], b[lane], sums[lane]);
  return sums;
}

/// Products of bf16 are exact in f32, so these need not be fused.
static __m512 _mm512_dpbf16_ps(__m512 sums, __m512bh left, __m512bh right) {
  using namespace stand_in;
  auto a = reinterpret_cast<__m512i>(left),
       b = reinterpret_cast<__m512i>(right);
  return sums + oddOf(a) * oddOf(b) + evenOf(a) * evenOf(b);
}

static void _tile_loadconfig(const void *configuration) {
  std::memcpy(stand_in::configuration, configuration, 64);
}

static void _tile_release() { stand_in::configuration[0] = 0; }

static void _tile_zero(int tile) {
  std::memset(stand_in::rowsOf(tile), 0, sizeof(stand_in::tiles[tile]));
}

static void _tile_loadd(int tile, const void *base, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(stand_in::rowsOf(tile) + row,
                static_cast<const char *>(base) + row * stride, 64);
}

static void _tile_stored(int tile, void *base, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    std::memcpy(static_cast<char *>(base) + row * stride,
                stand_in::rowsOf(tile) + row, 64);
}

static void _tile_dpbf16ps(int sums, int left, int right) {
  using namespace stand_in;
  __m512i *c = rowsOf(sums), *a = rowsOf(left), *b = rowsOf(right);
  for (int row = 0; row < 16; ++row) {
    __m512 even{}, odd{};
    for (int pair = 0; pair < 16; ++pair) {
      __m512i factor = __m512i{} + a[row][pair];
      even += evenOf(factor) * evenOf(b[pair]);
      odd += oddOf(factor) * oddOf(b[pair]);
    }
    c[row] = reinterpret_cast<__m512i>(reinterpret_cast<__m512>(c[row]) +
                                       (even + odd));
  }
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#endif // DTOPT_TEST_STANDINS_PROCESSOR_IMMINTRIN_H
