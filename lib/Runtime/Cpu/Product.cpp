#include "Product.h"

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
  static constexpr auto gemm = cblas_sgemm;
};
template <>
struct Blas<double> {
  static constexpr auto syrk = cblas_dsyrk;
  static constexpr auto gemm = cblas_dgemm;
};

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

template <typename T>
void multiplyOne(const dtopt_product &product, int64_t index) {
  auto rows = static_cast<int>(product.rows),
       columns = static_cast<int>(product.columns),
       inner = static_cast<int>(product.inner);
  int64_t size = product.rows * product.columns;
  const T *left = static_cast<const T *>(product.left) + index * rows * inner;
  const T *right =
      static_cast<const T *>(product.right) + index * inner * columns;
  T *result = static_cast<T *>(product.result) + index * size;
  if (product.addend)
    std::copy_n(static_cast<const T *>(product.addend) + index * size, size,
                result);

  auto alpha = static_cast<T>(product.alpha),
       beta = static_cast<T>(product.beta);
  auto formOf = [](int transposes) {
    return transposes != 0 ? CblasTrans : CblasNoTrans;
  };
  int leftStride = product.transposes_left != 0 ? rows : inner;
  if (product.is_symmetric != 0) {
    Blas<T>::syrk(CblasRowMajor, CblasLower, formOf(product.transposes_left),
                  rows, inner, alpha, left, leftStride, beta, result, columns);
    mirror(result, rows);
  } else {
    Blas<T>::gemm(CblasRowMajor, formOf(product.transposes_left),
                  formOf(product.transposes_right), rows, columns, inner, alpha,
                  left, leftStride, right,
                  product.transposes_right != 0 ? inner : columns, beta, result,
                  columns);
  }
  if (product.precision != product.type)
    visitFloat(product.precision, [&]<typename Narrow>() {
      for (T &value : std::span(result, size))
        value = static_cast<T>(static_cast<Narrow>(value));
    });
}

} // namespace

void multiplyOnHost(const dtopt_product &product) {
  for (int64_t index = 0; index < product.batch; ++index)
    if (product.type == DTOPT_F64)
      multiplyOne<double>(product, index);
    else
      multiplyOne<float>(product, index);
}

void addToDiagonalOnHost(void *matrices, int64_t batch, int64_t side,
                         double value, dtopt_dtype type,
                         dtopt_dtype precision) {
  auto add = [&]<typename T>(T *elements) {
    visitFloat(precision, [&]<typename Narrow>() {
      for (int64_t row = 0; row < batch * side; ++row) {
        T &element = elements[row * side + row % side];
        element = static_cast<T>(
            static_cast<Narrow>(element + static_cast<T>(value)));
      }
    });
  };
  if (type == DTOPT_F64)
    add(static_cast<double *>(matrices));
  else
    add(static_cast<float *>(matrices));
}

} // namespace dtopt::runtime
