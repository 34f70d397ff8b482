// Moves elements between matrices and the forms in Tiles.h. It needs AVX2.

#ifndef DTOPT_LIB_RUNTIME_CPU_PACKING_H
#define DTOPT_LIB_RUNTIME_CPU_PACKING_H

#include "Tiles.h"

namespace dtopt::runtime {

struct Interval {
  int64_t first, end;

  int64_t size() const { return end - first; }
};

/// An operand of one product. Its lines are the result's rows on the left, and
/// its columns on the right.
struct Factor {
  const float *data;
  int64_t lines, terms;
  bool isLeft;
  /// Whether a line's terms follow each other in memory.
  bool isByLines;
};

constexpr int64_t termsInChunk(bool isBf16) {
  return isBf16 ? kTileSide : kHalfTile;
}

inline int64_t countChunks(Interval terms, bool isBf16) {
  return (terms.size() + termsInChunk(isBf16) - 1) / termsInChunk(isBf16);
}

/// Writes the chunks of the first 32 lines, then those of the next. What lies
/// past the matrix is zero.
void pack(const Factor &factor, Interval lines, Interval terms, bool isBf16,
          Chunk *chunks);

/// Makes the chunks of one side from those of the other side's transpose.
void turn(const Chunk *from, int64_t count, Chunk *to);

/// What `pack` drops of an element in bf16.
float droppedOf(float value);

/// Adds what the bf16 product has lacked: `dropped` of one side's diagonal,
/// times the chunk of the other side whose terms are on that diagonal.
void addLeftDiagonal(const float *dropped, const Chunk &right, Tile &sums);
void addRightDiagonal(const Chunk &left, const float *dropped, Tile &sums);

/// Where a tile's sums go: result = alpha · sums + beta · addend.
struct Destination {
  float *result;
  /// It may be null, or the result.
  const float *addend;
  int64_t pitch, rows, columns;
  float alpha, beta;
  bool roundsToBf16;
  /// Where the transpose goes, or null. On the diagonal it is the result.
  float *mirror;
};

/// It spoils `sums`.
void unpack(Tile &sums, const Destination &to);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_PACKING_H
