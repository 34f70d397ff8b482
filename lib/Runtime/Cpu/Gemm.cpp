// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Maps a dtopt_product to OpenBLAS's gemm and syrk.

#include "Gemm.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <cblas.h>
#include <span>
#include <utility>
#include <vector>

namespace dtopt::runtime {
namespace {

template <typename T>
struct Blas;
template <>
struct Blas<float> {
  static constexpr auto syrk = cblas_ssyrk;
  static constexpr auto gemm = cblas_sgemm;
};
template <>
struct Blas<double> {
  static constexpr auto syrk = cblas_dsyrk;
  static constexpr auto gemm = cblas_dgemm;
};

/// Copies the lower triangle to the upper one. A tile passes through a buffer,
/// so that each cache line is read or written whole, and once.
template <typename T>
void mirror(T *matrix, int64_t side) {
  constexpr int64_t kTile = 16;
  int64_t whole = side / kTile * kTile;
  for (int64_t top = 0; top < whole; top += kTile)
    for (int64_t left = top + kTile; left < whole; left += kTile) {
      T tile[kTile][kTile];
      for (int64_t row = 0; row < kTile; ++row)
        std::copy_n(matrix + (left + row) * side + top, kTile, tile[row]);
      for (int64_t row = 0; row < kTile; ++row)
        for (int64_t column = 0; column < kTile; ++column)
          matrix[(top + row) * side + left + column] = tile[column][row];
    }
  // What is left lies in the tiles on the diagonal, and past the last tile.
  for (int64_t row = 0; row < side; ++row)
    for (int64_t column = row < whole ? row / kTile * kTile : 0; column < row;
         ++column)
      matrix[column * side + row] = matrix[row * side + column];
}

/// The rows from `top` to `bottom` of a single product, between two columns.
template <typename T>
void gemmBlock(const dtopt_product &product, int64_t top, int64_t bottom,
               int64_t first, int64_t end) {
  bool transposesLeft = product.transposes_left != 0,
       transposesRight = product.transposes_right != 0;
  int64_t inner = product.inner;
  Blas<T>::gemm(
      CblasRowMajor, transposesLeft ? CblasTrans : CblasNoTrans,
      transposesRight ? CblasTrans : CblasNoTrans,
      static_cast<int>(bottom - top), static_cast<int>(end - first),
      static_cast<int>(inner), static_cast<T>(product.alpha),
      static_cast<const T *>(product.left) + top * (transposesLeft ? 1 : inner),
      static_cast<int>(transposesLeft ? product.rows : inner),
      static_cast<const T *>(product.right) +
          first * (transposesRight ? inner : 1),
      static_cast<int>(transposesRight ? inner : product.columns),
      static_cast<T>(product.beta),
      static_cast<T *>(product.result) + top * product.columns + first,
      static_cast<int>(product.columns));
}

/// A triangle is a square and two smaller triangles, so most of it is made by
/// large products. Each thread needs rows of its own in the smallest.
template <typename T>
void gemmTriangle(const dtopt_product &product, int64_t top, int64_t bottom) {
  constexpr int64_t kRowsForThread = 64, kVector = 16;
  if (bottom - top <= kRowsForThread * openblas_get_num_threads()) {
    gemmBlock<T>(product, top, bottom, top, bottom);
    return;
  }
  int64_t middle = top + (bottom - top) / 2 / kVector * kVector;
  gemmTriangle<T>(product, top, middle);
  gemmBlock<T>(product, middle, bottom, top, middle);
  gemmTriangle<T>(product, middle, bottom);
}

/// Of a symmetric result, it makes at least the lower triangle.
template <typename T>
void gemmByBlas(dtopt_product product, bool isSymmetric) {
  auto *result = static_cast<T *>(product.result);
  if (const auto *addend = static_cast<const T *>(product.addend)) {
    // Scaled on its way, so that BLAS need not pass over it again.
    auto beta = static_cast<T>(std::exchange(product.beta, 1));
    for (int64_t row = 0, at = 0; row < product.rows;
         ++row, at += product.columns)
      std::transform(addend + at,
                     addend + at + (isSymmetric ? row + 1 : product.columns),
                     result + at, [&](T value) { return beta * value; });
  }
  auto side = static_cast<int>(product.rows),
       inner = static_cast<int>(product.inner);
  bool transposes = product.transposes_left != 0;
  if (product.is_symmetric != 0)
    Blas<T>::syrk(
        CblasRowMajor, CblasLower, transposes ? CblasTrans : CblasNoTrans, side,
        inner, static_cast<T>(product.alpha),
        static_cast<const T *>(product.left), transposes ? side : inner,
        static_cast<T>(product.beta), result, side);
  else if (isSymmetric)
    gemmTriangle<T>(product, 0, side);
  else
    gemmBlock<T>(product, 0, product.rows, 0, product.columns);
}

template <typename T>
void gemmOne(dtopt_product product, int64_t index) {
  int64_t size = product.rows * product.columns;
  auto advance = [&](const void *&matrices, int64_t each) {
    if (matrices)
      matrices = static_cast<const T *>(matrices) + index * each;
  };
  advance(product.left, product.rows * product.inner);
  advance(product.right, product.inner * product.columns);
  advance(product.addend, size);
  T *result = static_cast<T *>(product.result) + index * size;
  product.result = result;

  bool isSymmetric =
      product.is_symmetric != 0 || product.has_symmetric_result != 0;
  gemmByBlas<T>(product, isSymmetric);
  if (isSymmetric)
    mirror(result, product.rows);
  if (product.precision != product.type)
    visitFloat(product.precision, [&]<typename Narrow>() {
      for (T &value : std::span(result, size))
        value = static_cast<T>(static_cast<Narrow>(value));
    });
}

/// OpenBLAS has bf16 only in some builds. A host may bring a library that does.
void gemmWidened(dtopt_product product, int64_t index) {
  auto widen = [&](const void *&matrices, int64_t each) {
    std::vector<float> wide(matrices ? each : 0);
    if (matrices) {
      std::ranges::transform(
          std::span(static_cast<const BFloat16 *>(matrices) + index * each,
                    each),
          wide.begin(),
          [](BFloat16 value) { return static_cast<float>(value); });
      matrices = wide.data();
    }
    return wide;
  };
  int64_t size = product.rows * product.columns;
  auto *narrow = static_cast<BFloat16 *>(product.result) + index * size;
  std::vector<float> left = widen(product.left, product.rows * product.inner),
                     right =
                         widen(product.right, product.inner * product.columns),
                     addend = widen(product.addend, size), result(size);
  product.result = result.data();
  product.type = product.precision = DTOPT_F32;
  gemmOne<float>(product, 0);
  std::ranges::transform(
      result, narrow, [](float value) { return static_cast<BFloat16>(value); });
}

} // namespace

void gemmOnHost(const dtopt_product &product) {
  for (int64_t index = 0; index < product.batch; ++index)
    if (product.type == DTOPT_F64)
      gemmOne<double>(product, index);
    else if (product.type == DTOPT_BF16)
      gemmWidened(product, index);
    else
      gemmOne<float>(product, index);
}

} // namespace dtopt::runtime
