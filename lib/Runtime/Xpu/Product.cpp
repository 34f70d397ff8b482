#include "Xpu.h"

#include "Cpu/Product.h"

#include <utility>

namespace dtopt::runtime::xpu {

static void multiplyWide(const Xpu &xpu, dtopt_product product) {
  auto fetch = [&](const void *matrices, int64_t rows, int64_t columns) {
    return matrices
               ? xpu.fetch<double>(matrices, product.batch * rows * columns)
               : std::vector<double>();
  };
  auto left = fetch(product.left, product.rows, product.inner);
  auto right = fetch(product.right, product.inner, product.columns);
  auto addend = fetch(product.addend, product.rows, product.columns);
  std::vector<double> result(product.batch * product.rows * product.columns);
  void *onDevice = std::exchange(product.result, result.data());
  product.left = left.data();
  product.right = right.data();
  product.addend = product.addend ? addend.data() : nullptr;
  multiplyOnHost(product);
  xpu.put(onDevice, result);
}

void Xpu::multiplyOne(const dtopt_product &product, int64_t index) const {
  auto rows = static_cast<int>(product.rows),
       columns = static_cast<int>(product.columns),
       inner = static_cast<int>(product.inner);
  bool turnsLeft = product.transposes_left != 0,
       turnsRight = product.transposes_right != 0;
  // The last float asks for f32 arithmetic; other choices quantize.
  checkStatus(
      "xdnn::fc_fusion",
      xdnn::fc_fusion<float, float, float, float>(
          context,
          static_cast<const float *>(product.left) + index * rows * inner,
          static_cast<const float *>(product.right) + index * inner * columns,
          static_cast<float *>(product.result) + index * rows * columns, rows,
          columns, inner, turnsLeft, turnsRight, nullptr, nullptr, nullptr,
          turnsLeft ? rows : inner, turnsRight ? inner : columns, columns,
          static_cast<float>(product.alpha), static_cast<float>(product.beta),
          nullptr, xdnn::Activation_t::LINEAR));
}

void Xpu::multiply(const dtopt_product &product) const {
  if (product.type == DTOPT_F64) {
    multiplyWide(*this, product);
    return;
  }
  int64_t size = product.batch * product.rows * product.columns;
  // Nothing says that a beta of 0 keeps a NaN in the result from being read.
  if (product.addend)
    copy(product.result, product.addend, size * sizeof(float));
  else
    zero(product.result, size * sizeof(float));
  for (int64_t index = 0; index < product.batch; ++index)
    multiplyOne(product, index);
  roundTo(product.precision, product.result, size);
}

void Xpu::roundTo(dtopt_dtype precision, void *floats, int64_t count) const {
  if (precision != DTOPT_F32)
    inPieces(count, DTOPT_XPU_CHUNK, [&](int64_t first, int some) {
      float *piece = static_cast<float *>(floats) + first;
      cast(precision, some, ownTemporary(), piece, DTOPT_F32);
      cast(DTOPT_F32, some, piece, ownTemporary(), precision);
    });
}

void Xpu::addToDiagonal(void *matrices, int64_t batch, int64_t side,
                        double value, dtopt_dtype type,
                        dtopt_dtype precision) const {
  int64_t size = side * side;
  if (type == DTOPT_F64) {
    auto copies = fetch<double>(matrices, batch * size);
    addToDiagonalOnHost(copies.data(), batch, side, value, type, precision);
    put(matrices, copies);
    return;
  }
  // A diagonal is a column of a matrix whose rows have one element more.
  auto *ones = static_cast<float *>(ownTemporary());
  DTOPT_XPU_CALL(xdnn::constant<float>, context, ones,
                 static_cast<int>(std::min<int64_t>(side, DTOPT_XPU_CHUNK)),
                 1.0F);
  auto pitch = static_cast<int>(side + 1);
  for (int64_t index = 0; index < batch; ++index)
    inPieces(side, DTOPT_XPU_CHUNK, [&](int64_t first, int count) {
      float *diagonal =
          static_cast<float *>(matrices) + index * size + first * pitch;
      checkStatus("xdnn::fc_fusion",
                  xdnn::fc_fusion<float, float, float, float>(
                      context, ones, ones, diagonal, count, 1, 1, false, false,
                      nullptr, nullptr, nullptr, 1, 1, pitch,
                      static_cast<float>(value), 1, nullptr,
                      xdnn::Activation_t::LINEAR));
    });
  roundTo(precision, matrices, batch * size);
}

static void copyWideRows(const Xpu &xpu, const dtopt_rows &rows) {
  auto fetch = [&](const void *first, int64_t pitch) {
    return xpu.fetch<double>(first, (rows.count - 1) * pitch + rows.length);
  };
  auto from = fetch(rows.from, rows.from_pitch);
  auto to = fetch(rows.to, rows.to_pitch);
  for (int64_t row = 0; row < rows.count; ++row)
    std::copy_n(&from[row * rows.from_pitch], rows.length,
                &to[row * rows.to_pitch]);
  xpu.put(rows.to, to);
}

/// As products with the identity, since only those take pitches in every SDK.
void Xpu::copyRows(const dtopt_rows &rows) {
  if (rows.type == DTOPT_F64) {
    copyWideRows(*this, rows);
    return;
  }
  if (rows.count == 1) {
    copy(rows.to, rows.from, rows.length * sizeof(float));
    return;
  }
  constexpr int kSide = 256;
  if (!identity) {
    constexpr size_t kBytes = sizeof(float) * kSide * kSide;
    identity = allocate(kBytes);
    zero(identity, kBytes);
    addToDiagonal(identity, 1, kSide, 1, DTOPT_F32, DTOPT_F32);
  }
  inPieces(rows.length, kSide, [&](int64_t left, int width) {
    checkStatus("xdnn::fc_fusion",
                xdnn::fc_fusion<float, float, float, float>(
                    context, static_cast<const float *>(rows.from) + left,
                    static_cast<const float *>(identity),
                    static_cast<float *>(rows.to) + left,
                    static_cast<int>(rows.count), width, width, false, false,
                    nullptr, nullptr, nullptr,
                    static_cast<int>(rows.from_pitch), kSide,
                    static_cast<int>(rows.to_pitch), 1, 0, nullptr,
                    xdnn::Activation_t::LINEAR));
  });
}

} // namespace dtopt::runtime::xpu
