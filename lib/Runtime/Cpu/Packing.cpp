#include "Packing.h"

#include <algorithm>
#include <bit>
#include <immintrin.h>

#define DTOPT_AVX2 [[gnu::target("avx2,fma")]]

namespace dtopt::runtime {

constexpr int64_t kLanes = 8;
constexpr uint32_t kHighHalf = 0xffff0000;

/// Of 8 × 8 words.
DTOPT_AVX2 static void transposeEight(const float *from, int64_t fromPitch,
                                      float *to, int64_t toPitch) {
  for (int64_t column = 0; column < kLanes; column += 4) {
    __m256 rows[4];
    for (int64_t row = 0; row < 4; ++row)
      rows[row] = _mm256_loadu2_m128(from + (row + 4) * fromPitch + column,
                                     from + row * fromPitch + column);
    __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]),
           b = _mm256_unpacklo_ps(rows[2], rows[3]),
           c = _mm256_unpackhi_ps(rows[0], rows[1]),
           d = _mm256_unpackhi_ps(rows[2], rows[3]);
    float *out = to + column * toPitch;
    _mm256_storeu_ps(out, _mm256_shuffle_ps(a, b, 0x44));
    _mm256_storeu_ps(out + toPitch, _mm256_shuffle_ps(a, b, 0xee));
    _mm256_storeu_ps(out + 2 * toPitch, _mm256_shuffle_ps(c, d, 0x44));
    _mm256_storeu_ps(out + 3 * toPitch, _mm256_shuffle_ps(c, d, 0xee));
  }
}

template <int64_t Side>
DTOPT_AVX2 static void transpose(const void *from, void *to, int64_t toPitch) {
  for (int64_t column = 0; column < Side; column += kLanes)
    for (int64_t row = 0; row < Side; row += kLanes)
      transposeEight(static_cast<const float *>(from) + row * Side + column,
                     Side, static_cast<float *>(to) + column * toPitch + row,
                     toPitch);
}

void turn(const Chunk *from, int64_t count, Chunk *to) {
  for (int64_t chunk = 0; chunk < count; ++chunk)
    for (int64_t half = 0; half < 2; ++half)
      transpose<kHalfTile>(from[chunk].halves[half], to[chunk].halves[half],
                           kHalfTile);
}

/// Compilers vectorize the plain loops badly.
using Floats = float __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));

DTOPT_AVX2 static void storeFloats(void *at, Floats values) {
  _mm256_storeu_ps(static_cast<float *>(at), values);
}
DTOPT_AVX2 static void addFloats(float *at, Floats values) {
  storeFloats(at, _mm256_loadu_ps(at) + values);
}
DTOPT_AVX2 static Words loadWords(const void *at) {
  return reinterpret_cast<Words>(
      _mm256_loadu_si256(static_cast<const __m256i *>(at)));
}
DTOPT_AVX2 static Floats asFloats(Words words) {
  return reinterpret_cast<Floats>(words);
}

/// Operands are bf16 already, but for diagonals and a team's sums. So they get
/// the cheapest rounding to nearest, which adds this.
constexpr uint32_t kHalfUnit = 0x8000;

float droppedOf(float value) {
  return value - std::bit_cast<float>(
                     (std::bit_cast<uint32_t>(value) + kHalfUnit) & kHighHalf);
}

/// As BFloat16 does, for values that arithmetic has made: their NaNs are quiet.
DTOPT_AVX2 static Floats roundToBf16(Floats values) {
  auto words = reinterpret_cast<Words>(values);
  auto isNumber =
      reinterpret_cast<Words>(_mm256_cmp_ps(values, values, _CMP_ORD_Q));
  return asFloats((words + (isNumber & (0x7fff + (words >> 16 & 1)))) &
                  kHighHalf);
}

template <bool IsBf16>
DTOPT_AVX2 static void packChunk(const Factor &factor, const float *from,
                                 int64_t pitch, Chunk &chunk) {
  bool turns = factor.isByLines != factor.isLeft;
  Chunk unturned;
  Chunk &to = turns ? unturned : chunk;
  int64_t toNextHalf = factor.isByLines ? kHalfTile * pitch : kHalfTile,
          toPartner = factor.isByLines ? kHalfTile : kHalfTile * pitch;
  for (int64_t row = 0; row < kHalfTile; ++row)
    for (int64_t half = 0; half < 2; ++half)
      for (int64_t at = 0; at < kHalfTile; at += kLanes) {
        const float *source = from + half * toNextHalf + row * pitch + at;
        Words words = loadWords(source);
        if constexpr (IsBf16)
          words = (words + kHalfUnit) >> 16 |
                  ((loadWords(source + toPartner) + kHalfUnit) & kHighHalf);
        storeFloats(&to.halves[half][row][at], asFloats(words));
      }
  if (turns)
    turn(&unturned, 1, &chunk);
}

void pack(const Factor &factor, Interval lines, Interval terms, bool isBf16,
          Chunk *chunks) {
  int64_t depth = termsInChunk(isBf16), count = countChunks(terms, isBf16);
  // The same three things by the matrix's rows and columns, to read it in
  // order.
  struct Axis {
    Interval range;
    int64_t step, chunks;
  } rows{lines, kTileSide, count}, columns{terms, depth, 1};
  if (!factor.isByLines)
    std::swap(rows, columns);
  int64_t pitch = factor.isByLines ? factor.terms : factor.lines;
  auto *packOne = isBf16 ? packChunk<true> : packChunk<false>;
  for (int64_t top = rows.range.first, start = 0; top < rows.range.end;
       top += rows.step, start += rows.chunks)
    for (int64_t left = columns.range.first, at = start;
         left < columns.range.end; left += columns.step, at += columns.chunks) {
      const float *from = factor.data + top * pitch + left;
      int64_t height = std::min(rows.step, rows.range.end - top),
              width = std::min(columns.step, columns.range.end - left);
      if (height == rows.step && width == columns.step) {
        packOne(factor, from, pitch, chunks[at]);
        continue;
      }
      Tile padded{};
      for (int64_t row = 0; row < height; ++row)
        std::copy_n(from + row * pitch, width, padded.at[row]);
      packOne(factor, padded.at[0], kTileSide, chunks[at]);
    }
}

DTOPT_AVX2 static void addByRows(const float *dropped, const Chunk &right,
                                 Tile &sums) {
  for (int64_t word = 0; word < kHalfTile; ++word) {
    float low = dropped[word], high = dropped[word + kHalfTile];
    for (int64_t at = 0; at < kTileSide; at += kLanes) {
      Words pairs =
          loadWords(&right.halves[at / kHalfTile][word][at % kHalfTile]);
      addFloats(&sums.at[word][at], low * asFloats(pairs << 16));
      addFloats(&sums.at[word + kHalfTile][at],
                high * asFloats(pairs & kHighHalf));
    }
  }
}

DTOPT_AVX2 static void addByColumns(const Chunk &left, const float *dropped,
                                    Tile &sums) {
  for (int64_t at = 0; at < kHalfTile; at += kLanes) {
    Floats low = _mm256_loadu_ps(dropped + at),
           high = _mm256_loadu_ps(dropped + at + kHalfTile);
    for (uint64_t row = 0; row < kTileSide; ++row) {
      Words pairs =
          loadWords(&left.halves[row / kHalfTile][row % kHalfTile][at]);
      addFloats(&sums.at[row][at], low * asFloats(pairs << 16));
      addFloats(&sums.at[row][at + kHalfTile],
                high * asFloats(pairs & kHighHalf));
    }
  }
}

void addLeftDiagonal(const float *dropped, const Chunk &right, Tile &sums) {
  addByRows(dropped, right, sums);
}

void addRightDiagonal(const Chunk &left, const float *dropped, Tile &sums) {
  addByColumns(left, dropped, sums);
}

DTOPT_AVX2 static void unpackWhole(Tile &sums, Destination to) {
  bool isOnDiagonal = to.mirror == to.result;
  for (int64_t row = 0; row < kTileSide; ++row)
    for (int64_t at = 0; at < kTileSide; at += kLanes) {
      Floats exact = to.alpha * _mm256_loadu_ps(&sums.at[row][at]);
      if (to.addend)
        exact = _mm256_fmadd_ps(
            _mm256_set1_ps(to.beta),
            _mm256_loadu_ps(to.addend + row * to.pitch + at), exact);
      Floats values = to.roundsToBf16 ? roundToBf16(exact) : exact;
      storeFloats(&sums.at[row][at], values);
      if (!isOnDiagonal)
        storeFloats(to.result + row * to.pitch + at, values);
      else if (at <= row && row < at + kLanes)
        sums.at[row][row] = exact[row - at];
    }
  for (int64_t row = 0; isOnDiagonal && row < kTileSide; ++row)
    for (int64_t at = 0; at < row; ++at)
      sums.at[at][row] = sums.at[row][at];
  if (to.mirror)
    transpose<kTileSide>(sums.at, to.mirror, to.pitch);
}

void unpack(Tile &sums, const Destination &to) {
  if (to.rows == kTileSide && to.columns == kTileSide) {
    unpackWhole(sums, to);
    return;
  }
  Tile padded{}, mirrored;
  for (int64_t row = 0; to.addend && row < to.rows; ++row)
    std::copy_n(to.addend + row * to.pitch, to.columns, padded.at[row]);
  bool hasTwin = to.mirror && to.mirror != to.result;
  Destination whole = to;
  whole.pitch = kTileSide;
  whole.addend = whole.result = padded.at[0];
  if (to.mirror)
    whole.mirror = hasTwin ? mirrored.at[0] : whole.result;
  unpackWhole(sums, whole);
  for (int64_t row = 0; row < to.rows; ++row)
    std::copy_n(padded.at[row], to.columns, to.result + row * to.pitch);
  for (int64_t row = 0; hasTwin && row < to.columns; ++row)
    std::copy_n(mirrored.at[row], to.rows, to.mirror + row * to.pitch);
}

} // namespace dtopt::runtime
