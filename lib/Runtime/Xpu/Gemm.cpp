// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// GEMMs on an XPU. No XPU is known to compute them exactly, so no other
// operation is built on them.

#include "Xpu.h"

#include "Cpu/Gemm.h"

#include <utility>

#ifdef DTOPT_XPU_XRE5
#include <cublasLt.h>
#if __has_include(<xblas_legacy_api.h>)
#include <xblas_legacy_api.h>
#endif
#endif

namespace dtopt::runtime::xpu {

static void gemmWide(const Xpu &xpu, dtopt_product product) {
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
  gemmOnHost(product);
  xpu.put(onDevice, result);
}

/// In the most exact mode of each chip. Before Kunlun 3, float would mean
/// 16-bit integers, and the two types here mean 31 bits.
template <typename... Arguments>
static void callFcFusion(Arguments... arguments) {
#ifdef DTOPT_XPU_XRE5
  checkStatus("xblas::fc_fusion",
              baidu::xpu::xblas::fc_fusion<float, float, float, float>(
                  arguments..., nullptr, nullptr, 0, 0));
#elif defined(DTOPT_XPU_HAS_INT_WITH_LL)
  checkStatus(
      "xdnn::fc_fusion",
      xdnn::fc_fusion<float, float, float, int_with_ll_t>(arguments...));
#else
  checkStatus("xdnn::fc_fusion",
              xdnn::fc_fusion<float, float, float, int32_t>(arguments...));
#endif
}

/// The result holds the addend.
static void gemmOne(const Xpu &xpu, const dtopt_product &product,
                    int64_t index) {
  auto rows = static_cast<int>(product.rows),
       columns = static_cast<int>(product.columns),
       inner = static_cast<int>(product.inner);
  bool transposesLeft = product.transposes_left != 0,
       transposesRight = product.transposes_right != 0;
  callFcFusion(
      xpu.getContext(),
      static_cast<const float *>(product.left) + index * rows * inner,
      static_cast<const float *>(product.right) + index * inner * columns,
      static_cast<float *>(product.result) + index * rows * columns, rows,
      columns, inner, transposesLeft, transposesRight, nullptr, nullptr,
      nullptr, transposesLeft ? rows : inner, transposesRight ? inner : columns,
      columns, static_cast<float>(product.alpha),
      product.addend ? static_cast<float>(product.beta) : 1.0F, nullptr,
      xdnn::Activation_t::LINEAR);
}

/// Makes `result` NaN where `operand` is not finite.
static void propagateNonFinite(const Xpu &xpu, void *result,
                               const void *operand, int64_t size) {
  auto *zeros = static_cast<float *>(xpu.ownTemporary());
  inPieces(size, DTOPT_XPU_CHUNK, [&](int64_t first, int count) {
    const float *x = static_cast<const float *>(operand) + first;
    float *y = static_cast<float *>(result) + first;
    DTOPT_XPU_CALL(xdnn::sub<float>, xpu.getContext(), x, x, zeros, count);
    DTOPT_XPU_CALL(xdnn::add<float>, xpu.getContext(), y, zeros, y, count);
  });
}

void Xpu::gemm(const dtopt_product &product) const {
  if (product.type == DTOPT_F64) {
    gemmWide(*this, product);
    return;
  }
  int64_t size = product.batch * product.rows * product.columns;
  if (product.addend) {
    copy(product.result, product.addend, size * sizeof(float));
  } else {
    // Integers have no NaN, so a bad gradient would give a finite update. Its
    // matrix is an addend, or else an operand of the result's shape.
    zero(product.result, size * sizeof(float));
    if (product.transposes_left == 0 && product.inner == product.columns)
      propagateNonFinite(*this, product.result, product.left, size);
    if (product.transposes_right == 0 && product.inner == product.rows)
      propagateNonFinite(*this, product.result, product.right, size);
  }
  for (int64_t index = 0; index < product.batch; ++index)
    gemmOne(*this, product, index);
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

} // namespace dtopt::runtime::xpu
