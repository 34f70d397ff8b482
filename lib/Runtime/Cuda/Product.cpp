// cuBLAS has no product of 16-bit floats that makes one triangle. So a
// symmetric result is made in strips that end at the diagonal, and then
// mirrored.

#include "Gpu.h"
#include "SquareKernels.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <bit>

namespace dtopt::runtime::cuda {

/// What NVIDIA recommends for Hopper. With it, cuBLAS never allocates.
constexpr size_t kBlasWorkspaceBytes = size_t{32} << 20;
/// A multiprocessor makes a tile of 128 by 256 results at a time.
constexpr int64_t kTileRows = 128, kTileElements = kTileRows * 256;
constexpr int64_t kMaxStrips = 8;

void Gpu::prepareToMultiply() {
  if (blasWorkspace)
    return;
  if (!blasHandle)
    blas().create(&blasHandle);
  blas().setStream(blasHandle, stream);
  blas().setMathMode(blasHandle, kNoNarrowSums);
  driver().getAttribute(&processors, kProcessorCount, device);
  squareKernels.resize(std::size(kSquareKernelNames));
  loadKernels(writeSquareKernels().c_str(), kSquareKernelNames,
              squareKernels.size(), squareKernels.data());
  blasWorkspace = allocate(kBlasWorkspaceBytes);
  blas().setWorkspace(blasHandle, blasWorkspace, kBlasWorkspaceBytes);
}

/// As thin as leaves the shortest strip tiles for nearly all multiprocessors.
static int64_t chooseStrip(const dtopt_product &product, int64_t processors) {
  for (int64_t strips = kMaxStrips;
       product.has_symmetric_result != 0 && strips > 1; strips /= 2)
    if (int64_t rows = product.rows / strips;
        rows >= kTileRows &&
        rows * rows * product.batch / kTileElements * 10 >= processors * 9)
      return roundUp(rows, kTileRows);
  return product.rows;
}

void Gpu::multiplyStrip(const dtopt_product &product, int64_t top, int64_t rows,
                        int64_t columns) const {
  constexpr int kTypes[] = {kBlasF16, kBlasBf16, kBlasF32, kBlasF64};
  int type = kTypes[product.type];
  bool isWide = product.type == DTOPT_F64;
  const double wide[] = {product.alpha, product.beta};
  const float narrow[] = {static_cast<float>(product.alpha),
                          static_cast<float>(product.beta)};
  auto scalar = [&](int index) {
    return isWide ? static_cast<const void *>(&wide[index]) : &narrow[index];
  };
  bool turnsLeft = product.transposes_left != 0,
       turnsRight = product.transposes_right != 0;
  auto inner = static_cast<int>(product.inner),
       allRows = static_cast<int>(product.rows),
       allColumns = static_cast<int>(product.columns);
  // cuBLAS is column-major, so it is asked for the transposed product.
  blas().multiply(
      blasHandle, turnsRight ? kTransposed : kAsStored,
      turnsLeft ? kTransposed : kAsStored, static_cast<int>(columns),
      static_cast<int>(rows), inner, scalar(0), product.right, type,
      turnsRight ? inner : allColumns, product.inner * allColumns,
      elementAt(product.left, product.type, turnsLeft ? top : top * inner),
      type, turnsLeft ? allRows : inner, product.inner * allRows, scalar(1),
      elementAt(product.result, product.type, top * allColumns), type,
      allColumns, product.rows * allColumns, static_cast<int>(product.batch),
      isWide ? kSumInF64 : kSumInF32, kDefaultAlgorithm);
}

static uint32_t countBlocks(int64_t items, int64_t each) {
  return static_cast<uint32_t>(roundUp(items, each) / each);
}

void Gpu::multiply(const dtopt_product &product) {
  if (product.precision != product.type)
    fail("on CUDA a product is stored in its own precision");
  int64_t side = product.rows;
  if (product.addend)
    driver().copy(addressOf(product.result), addressOf(product.addend),
                  product.batch * side * product.columns * sizeOf(product.type),
                  stream);
  int64_t strip = chooseStrip(product, processors);
  if (strip == side) {
    multiplyStrip(product, 0, side, product.columns);
    return;
  }
  for (int64_t top = 0; top < side; top += strip) {
    int64_t end = std::min(top + strip, side);
    multiplyStrip(product, top, end - top, end);
  }
  uint32_t tiles = countBlocks(side, kMirrorTile);
  const int64_t words[] = {std::bit_cast<int64_t>(product.result), side, strip};
  launch({squareKernels.at(size_t{2} * product.type),
          {tiles, tiles, static_cast<uint32_t>(product.batch)},
          words,
          std::size(words)});
}

void Gpu::addToDiagonal(void *matrices, int64_t batch, int64_t side,
                        double value, dtopt_dtype type) {
  const int64_t words[] = {std::bit_cast<int64_t>(matrices), side,
                           std::bit_cast<int64_t>(value)};
  launch({squareKernels.at(size_t{2} * type + 1),
          {countBlocks(side, DTOPT_BLOCK_THREADS), static_cast<uint32_t>(batch),
           1},
          words,
          std::size(words)});
}

} // namespace dtopt::runtime::cuda
