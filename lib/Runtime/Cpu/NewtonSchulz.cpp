// Newton-Schulz over BLAS. A = XXᵀ and A² are symmetric, so only one triangle
// of each is computed. A tall X is never transposed: its products are.

#include "NewtonSchulz.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <cblas.h>
#include <span>

namespace dtopt::runtime {
namespace {

template <typename T>
struct Blas;
template <>
struct Blas<float> {
  static constexpr auto syrk = cblas_ssyrk;
  static constexpr auto symm = cblas_ssymm;
};
template <>
struct Blas<double> {
  static constexpr auto syrk = cblas_dsyrk;
  static constexpr auto symm = cblas_dsymm;
};

/// Calls `visit(inData, inMatrix, length)` for each row of each tile.
template <typename Data, typename T, typename Visitor>
void forEachRow(const dtopt_orthogonalization &work, T *matrix,
                const Visitor &visit) {
  for (const dtopt_tile &tile : std::span(work.tiles, work.tile_count))
    for (int64_t row = 0; row < tile.rows; ++row)
      visit(
          static_cast<Data *>(work.data) + tile.offset + row * tile.row_stride,
          matrix + (tile.row + row) * work.columns + tile.column, tile.columns);
}

/// In f64, with several sums so that the loop vectorizes.
template <typename Data>
double sumOfSquares(const Data *values, int64_t count) {
  constexpr int64_t kLanes = 8;
  double sums[kLanes] = {};
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes)
    for (int64_t lane = 0; lane < kLanes; ++lane)
      sums[lane] +=
          static_cast<double>(values[index + lane]) * values[index + lane];
  double total = 0;
  for (; index < count; ++index)
    total += static_cast<double>(values[index]) * values[index];
  for (double sum : sums)
    total += sum;
  return total;
}

/// Copies the lower triangle to the upper one, in tiles that fit the cache.
template <typename T>
void mirror(T *matrix, int64_t side) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < side; top += kTile)
    for (int64_t left = top; left < side; left += kTile)
      for (int64_t row = top; row < std::min(top + kTile, side); ++row)
        for (int64_t column = std::max(left, row + 1);
             column < std::min(left + kTile, side); ++column)
          matrix[row * side + column] = matrix[column * side + row];
}

/// Gives the buffer, `x` or the one after it, that holds the last iterate.
template <typename T>
T *iterate(const dtopt_orthogonalization &work, T *x) {
  auto rows = static_cast<int>(work.rows),
       columns = static_cast<int>(work.columns);
  bool isWide = rows <= columns;
  int side = std::min(rows, columns);
  int64_t size = work.rows * work.columns, gramSize = int64_t{side} * side;
  T *next = x + size, *gram = next + size, *polynomial = gram + gramSize;

  bool hasNarrowOperands = work.operand_type != work.workspace_type;
  auto roundOperand = [&](T *values, int64_t count) {
    if (hasNarrowOperands)
      visitFloat(work.operand_type, [&]<typename Operand>() {
        for (T &value : std::span(values, count))
          value = static_cast<T>(static_cast<Operand>(value));
      });
  };

  for (size_t step = 0; step < work.steps; ++step) {
    const double *triple = work.coefficients + 3 * step;
    auto a = static_cast<T>(triple[0]), b = static_cast<T>(triple[1]),
         c = static_cast<T>(triple[2]);
    roundOperand(x, size);
    Blas<T>::syrk(CblasRowMajor, CblasLower, isWide ? CblasNoTrans : CblasTrans,
                  side, std::max(rows, columns), 1, x, columns, 0, gram, side);
    mirror(gram, side);
    roundOperand(gram, gramSize);
    std::copy_n(gram, gramSize, polynomial);
    Blas<T>::syrk(CblasRowMajor, CblasLower, CblasNoTrans, side, side, c, gram,
                  side, b, polynomial, side);
    roundOperand(polynomial, gramSize);
    // aX + BX = (B + aI)X saves a pass, but a narrow operand would lose digits.
    if (hasNarrowOperands)
      std::copy_n(x, size, next);
    else
      for (int64_t index = 0; index < gramSize; index += side + 1)
        polynomial[index] += a;
    Blas<T>::symm(CblasRowMajor, isWide ? CblasLeft : CblasRight, CblasLower,
                  rows, columns, 1, polynomial, side, x, columns,
                  hasNarrowOperands ? a : 0, next, columns);
    std::swap(x, next);
  }
  return x;
}

template <typename Data, typename T>
void orthogonalizeAs(const dtopt_orthogonalization &work) {
  auto *x = static_cast<T *>(work.workspace);
  double squares = 0;
  forEachRow<Data>(work, x, [&](const Data *data, T *, int64_t length) {
    squares += sumOfSquares(data, length);
  });
  double norm = std::max(std::sqrt(squares), work.eps);
  double inverse = norm == 0 ? 0 : 1 / norm;
  forEachRow<Data>(work, x, [&](const Data *data, T *row, int64_t length) {
    for (int64_t index = 0; index < length; ++index)
      row[index] = static_cast<T>(data[index] * inverse);
  });
  auto scale = static_cast<T>(work.scale);
  forEachRow<Data>(work, iterate(work, x),
                   [&](Data *data, const T *row, int64_t length) {
                     for (int64_t index = 0; index < length; ++index)
                       data[index] = static_cast<Data>(row[index] * scale);
                   });
}

} // namespace

void orthogonalize(const dtopt_orthogonalization &work) {
  if (work.data_type == DTOPT_F64)
    orthogonalizeAs<double, double>(work);
  else if (work.workspace_type == DTOPT_F64)
    orthogonalizeAs<float, double>(work);
  else
    orthogonalizeAs<float, float>(work);
}

} // namespace dtopt::runtime
