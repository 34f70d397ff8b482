// Operands are packed block by block, and narrowed on the way. A tile's sums
// get their addend, rounding and mirror image as they are stored. The order of
// each sum depends only on the inner dimension, and not on the threads.

#include "TiledProduct.h"

#include "Error.h"
#include "Packing.h"
#include "Processor.h"
#include "Product.h"

#include <algorithm>
#include <atomic>
#include <cblas.h>
#include <cmath>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace dtopt::runtime {
namespace {

struct Unit {
  SumTile *sum;
  bool isBf16;
};

Isa readIsaLimit() {
  constexpr std::string_view kNames[] = {"none", "avx2", "avx512",
                                         "avx512_bf16", "amx"};
  const char *setting = std::getenv("DTOPT_MAX_CPU_ISA");
  if (!setting || *setting == 0)
    return Isa::Amx;
  const auto *found = std::ranges::find(kNames, setting);
  if (found == std::end(kNames))
    fail("DTOPT_MAX_CPU_ISA is '", setting,
         "'; give none, avx2, avx512, avx512_bf16 or amx");
  return static_cast<Isa>(found - kNames);
}

std::optional<Unit> chooseUnit(const dtopt_product &product) {
  static const Isa limit = readIsaLimit(),
                   forF32 = findIsa(std::min(limit, Isa::Avx512));
  if (product.type != DTOPT_F32 || product.precision == DTOPT_F16 ||
      product.inner == 0 || forF32 == Isa::None)
    return std::nullopt;
  // AMX, AVX512-BF16 and each of OpenBLAS's kernels add in their own orders.
  if (product.precision == DTOPT_BF16 && product.is_portable == 0) {
    static const Isa forBf16 = findIsa(limit);
    if (forBf16 >= Isa::Avx512Bf16)
      return Unit{forBf16 == Isa::Amx ? sumBf16ByAmx : sumBf16ByAvx512, true};
  }
  // Up to 0.3.24 it takes an Intel model that it does not know for a Pentium 4.
  static const bool isBlasSlow =
      std::string_view(openblas_get_corename()) == "Prescott";
  if (product.is_portable == 0 && !isBlasSlow)
    return std::nullopt;
  return Unit{forF32 == Isa::Avx512 ? sumF32ByAvx512 : sumF32ByAvx2, false};
}

/// A band of the right operand stays in a second-level cache of 512 KiB, while
/// the left one's rows pass by.
constexpr int64_t kMaxChunks = 24, kBandColumns = 192, kMaxRows = 1024;
/// AVX2 also needs half of a tile's columns in the first-level cache.
constexpr int64_t kMaxF32Chunks = 16;

struct Packed {
  Chunk left[kMaxRows / kTileSide * kMaxChunks];
  Chunk right[kBandColumns / kTileSide * kMaxChunks];
};

/// Calls `visit` with equal parts of `whole`, in multiples of a tile's side.
template <typename Visit>
void forParts(Interval whole, int64_t longest, const Visit &visit) {
  int64_t parts = (whole.size() + longest - 1) / longest;
  for (int64_t first = whole.first; first < whole.end; --parts) {
    int64_t tiles = (whole.end - first + kTileSide - 1) / kTileSide;
    int64_t end =
        std::min(whole.end, first + (tiles + parts - 1) / parts * kTileSide);
    visit(Interval{std::exchange(first, end), end});
  }
}

/// One product of a batch.
class TiledProduct {
public:
  TiledProduct(const dtopt_product &product, int64_t index, Unit unit)
      : product(product), unit(unit),
        left{matrixOf(product.left, index, product.rows * product.inner),
             product.rows, product.inner, true, product.transposes_left == 0},
        right{matrixOf(product.right, index, product.columns * product.inner),
              product.columns, product.inner, false,
              product.transposes_right != 0},
        addend(matrixOf(product.addend, index, product.rows * product.columns)),
        result(static_cast<float *>(product.result) +
               index * product.rows * product.columns),
        droppedLeft(findDropped(left)), droppedRight(findDropped(right)) {}

  void makeBlock(Interval rows, Interval columns, Packed &packed) const {
    if (isSymmetric(product))
      columns.end = std::min(columns.end, rows.end);
    if (columns.size() <= 0)
      return;
    if (unit.sum == sumBf16ByAmx)
      beginAmx();
    int64_t longest =
        (unit.isBf16 ? kMaxChunks : kMaxF32Chunks) * termsInChunk(unit.isBf16);
    forParts({0, product.inner}, longest, [&](Interval terms) {
      pack(left, rows, terms, unit.isBf16, packed.left);
      forParts(columns, kBandColumns, [&](Interval band) {
        int64_t count = countChunks(terms, unit.isBf16);
        if (product.is_symmetric != 0 && band.first >= rows.first)
          turn(packed.left + (band.first - rows.first) / kTileSide * count,
               (band.size() + kTileSide - 1) / kTileSide * count, packed.right);
        else
          pack(right, band, terms, unit.isBf16, packed.right);
        makeBand(rows, band, terms, packed);
      });
    });
    if (unit.sum == sumBf16ByAmx)
      endAmx();
  }

private:
  static const float *matrixOf(const void *batch, int64_t index, int64_t size) {
    return batch ? static_cast<const float *>(batch) + index * size : nullptr;
  }

  /// Of a square operand's diagonal, padded to whole tiles.
  std::vector<float> findDropped(const Factor &factor) const {
    if (!unit.isBf16 || factor.lines != factor.terms)
      return {};
    std::vector<float> dropped(factor.lines + kTileSide);
    for (int64_t line = 0; line < factor.lines; ++line)
      dropped[line] = droppedOf(factor.data[line * (factor.lines + 1)]);
    return dropped;
  }

  void makeBand(Interval rows, Interval band, Interval terms,
                const Packed &packed) const {
    int64_t depth = termsInChunk(unit.isBf16),
            count = countChunks(terms, unit.isBf16);
    auto isTerm = [&](int64_t at) {
      return terms.first <= at && at < terms.end;
    };
    const Chunk *ofRows = packed.left;
    for (int64_t top = rows.first; top < rows.end;
         top += kTileSide, ofRows += count) {
      int64_t end =
          isSymmetric(product) ? std::min(band.end, top + 1) : band.end;
      const Chunk *ofColumns = packed.right;
      for (int64_t first = band.first; first < end;
           first += kTileSide, ofColumns += count) {
        Destination to = destinationOf(top, first, terms);
        Tile sums;
        unit.sum(ofRows, ofColumns, count, sums, prefetcherFor(to));
        if (!droppedLeft.empty() && isTerm(top))
          addLeftDiagonal(&droppedLeft[top],
                          ofColumns[(top - terms.first) / depth], sums);
        if (!droppedRight.empty() && isTerm(first))
          addRightDiagonal(ofRows[(first - terms.first) / depth],
                           &droppedRight[first], sums);
        unpack(sums, to);
      }
    }
  }

  /// Until the last terms, the result holds the sums so far.
  Destination destinationOf(int64_t top, int64_t first, Interval terms) const {
    int64_t pitch = product.columns, offset = top * pitch + first;
    bool isFirst = terms.first == 0, isLast = terms.end == product.inner;
    const float *earlier = isFirst ? addend : result;
    return {.result = result + offset,
            .addend = earlier ? earlier + offset : nullptr,
            .pitch = pitch,
            .rows = std::min(kTileSide, product.rows - top),
            .columns = std::min(kTileSide, pitch - first),
            .alpha = static_cast<float>(product.alpha),
            .beta = isFirst ? static_cast<float>(product.beta) : 1,
            .roundsToBf16 = isLast && product.precision == DTOPT_BF16,
            .mirror = isLast && isSymmetric(product)
                          ? result + first * pitch + top
                          : nullptr};
  }

  static Prefetcher prefetcherFor(const Destination &to) {
    bool isWhole = to.rows == kTileSide && to.columns == kTileSide;
    return {.tiles = {to.addend ? to.addend : to.result, to.result,
                      to.mirror ? to.mirror : to.result},
            .pitch = static_cast<uint64_t>(to.pitch),
            .done = isWhole ? 0 : UINT64_MAX};
  }

  const dtopt_product &product;
  Unit unit;
  Factor left, right;
  const float *addend;
  float *result;
  std::vector<float> droppedLeft, droppedRight;
};

/// As many as OpenBLAS has, if each has enough to pay for its start.
int64_t countThreads(const dtopt_product &product) {
  constexpr double kTermsForThread = 1 << 25;
  double terms = static_cast<double>(product.rows * product.columns) *
                 static_cast<double>(product.inner);
  return static_cast<int64_t>(std::clamp<double>(
      terms / kTermsForThread, 1, std::max(openblas_get_num_threads(), 1)));
}

} // namespace

int32_t identifyArithmetic() {
  std::string parts = std::string(openblas_get_corename()) + " " +
                      std::to_string(openblas_get_num_threads()) + " " +
                      std::to_string(static_cast<int>(findIsa(readIsaLimit())));
  return static_cast<int32_t>(std::hash<std::string>()(parts) & INT32_MAX);
}

bool multiplyInTiles(const dtopt_product &product) {
  std::optional<Unit> unit = chooseUnit(product);
  if (!unit)
    return false;
  int64_t threads = countThreads(product);
  // Each block packs its operands anew, so one thread takes few and large ones.
  int64_t height = kMaxRows, width = std::max(product.columns, kTileSide);
  if (threads > 1) {
    auto side = static_cast<int64_t>(
        std::sqrt(product.rows * product.columns / (4 * threads)));
    height = width =
        std::clamp(side / kTileSide * kTileSide, 2 * kTileSide, kMaxRows);
  }
  std::vector<std::pair<Interval, Interval>> blocks;
  forParts({0, product.rows}, height, [&](Interval rows) {
    forParts({0, product.columns}, width,
             [&](Interval columns) { blocks.emplace_back(rows, columns); });
  });

  thread_local std::vector<std::unique_ptr<Packed>> buffers;
  while (std::ssize(buffers) < threads)
    buffers.push_back(std::make_unique_for_overwrite<Packed>());
  for (int64_t index = 0; index < product.batch; ++index) {
    TiledProduct one(product, index, *unit);
    std::atomic<size_t> next = 0;
    auto work = [&](Packed *packed) {
      for (size_t block = next++; block < blocks.size(); block = next++)
        one.makeBlock(blocks[block].first, blocks[block].second, *packed);
    };
    std::vector<std::jthread> helpers;
    for (int64_t thread = 1; thread < threads; ++thread)
      helpers.emplace_back(work, buffers[thread].get());
    work(buffers.front().get());
  }
  return true;
}

} // namespace dtopt::runtime
