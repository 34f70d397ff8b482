// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The operations that generated kernels are made of.

#include "Xpu.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace dtopt::runtime::xpu {

static void castOnHost(const Xpu &xpu, dtopt_dtype type, int64_t count,
                       void *result, const void *x, dtopt_dtype xType) {
  visitFloat(xType, [&]<typename From>() {
    visitFloat(type, [&]<typename To>() {
      std::vector<To> converted(count);
      std::ranges::transform(
          xpu.fetch<From>(x, count), converted.begin(), [](From value) {
            return static_cast<To>(static_cast<double>(value));
          });
      xpu.put(result, converted);
    });
  });
}

template <typename From, typename To>
static void castOnDevice(const Xpu &xpu, int64_t count, void *result,
                         const void *x) {
  checkStatus("xdnn::cast", xdnn::cast<From, To>(xpu.getContext(),
                                                 static_cast<const From *>(x),
                                                 static_cast<To *>(result),
                                                 static_cast<int>(count)));
}

void Xpu::cast(dtopt_dtype type, int64_t count, void *result, const void *x,
               dtopt_dtype xType) const {
  auto is = [&](dtopt_dtype from, dtopt_dtype to) {
    return xType == from && type == to;
  };
  if (type == xType)
    copy(result, x, count * sizeOf(type));
  else if (is(DTOPT_F32, DTOPT_F16))
    castOnDevice<float, float16>(*this, count, result, x);
  else if (is(DTOPT_F16, DTOPT_F32))
    castOnDevice<float16, float>(*this, count, result, x);
#ifdef DTOPT_XPU_HAS_BF16
  else if (is(DTOPT_F32, DTOPT_BF16))
    castOnDevice<float, bfloat16>(*this, count, result, x);
  else if (is(DTOPT_BF16, DTOPT_F32))
    castOnDevice<bfloat16, float>(*this, count, result, x);
#endif
  else
    castOnHost(*this, type, count, result, x, xType);
}

static const float *floats(const void *memory) {
  return static_cast<const float *>(memory);
}
static float *floats(void *memory) { return static_cast<float *>(memory); }
static xdnn::Context *context() { return Xpu::current().getContext(); }

template <typename Function>
static void mapOnHost(int64_t count, void *result, const void *x,
                      const Function &function) {
  std::vector<double> values = Xpu::current().fetch<double>(x, count);
  std::ranges::transform(values, values.begin(), function);
  Xpu::current().put(result, values);
}

template <typename Function>
static void combineOnHost(int64_t count, void *result, const void *x,
                          const void *y, const Function &function) {
  std::vector<double> values = Xpu::current().fetch<double>(x, count);
  std::ranges::transform(values, Xpu::current().fetch<double>(y, count),
                         values.begin(), function);
  Xpu::current().put(result, values);
}

/// In f64, where no finite f32 overflows or vanishes.
static double reduceOnHost(int64_t combiner, int64_t type, int64_t count,
                           const void *x, double factor) {
  std::vector<double> values;
  visitFloat(static_cast<dtopt_dtype>(type), [&]<typename T>() {
    for (T value : Xpu::current().fetch<T>(x, count))
      values.push_back(static_cast<double>(value) * factor);
  });
  if (combiner == DTOPT_XPU_SUM_SQUARES)
    return std::inner_product(values.begin(), values.end(), values.begin(),
                              0.0);
  if (combiner == DTOPT_XPU_SUM)
    return std::accumulate(values.begin(), values.end(), 0.0);
  if (std::ranges::any_of(values, [](double v) { return std::isnan(v); }))
    return NAN;
  return combiner == DTOPT_XPU_MIN ? std::ranges::min(values)
                                   : std::ranges::max(values);
}

} // namespace dtopt::runtime::xpu

using namespace dtopt::runtime::xpu;

void *dtopt_xpu_temporary(int64_t index) {
  return Xpu::current().temporary(index);
}

void dtopt_xpu_cast(int64_t type, int64_t count, void *result, const void *x,
                    int64_t x_type) {
  Xpu::current().cast(static_cast<dtopt_dtype>(type), count, result, x,
                      static_cast<dtopt_dtype>(x_type));
}

void dtopt_xpu_scale(int64_t type, int64_t count, void *result, const void *x,
                     double factor, double bias) {
  if (type == DTOPT_F64)
    mapOnHost(count, result, x, [&](double v) { return v * factor + bias; });
  else
    DTOPT_XPU_CALL(xdnn::scale<float>, context(), floats(x), floats(result),
                   static_cast<int>(count), true, static_cast<float>(factor),
                   static_cast<float>(bias));
}

#define DTOPT_DEFINE_BINARY(name, Function)                                    \
  void dtopt_xpu_##name(int64_t type, int64_t count, void *result,             \
                        const void *x, const void *y) {                        \
    if (type == DTOPT_F64)                                                     \
      combineOnHost(count, result, x, y, Function());                          \
    else                                                                       \
      DTOPT_XPU_CALL(xdnn::name<float>, context(), floats(x), floats(y),       \
                     floats(result), static_cast<int>(count));                 \
  }
DTOPT_DEFINE_BINARY(add, std::plus)
DTOPT_DEFINE_BINARY(sub, std::minus)
DTOPT_DEFINE_BINARY(mul, std::multiplies)
DTOPT_DEFINE_BINARY(div, std::divides)

void dtopt_xpu_sqrt(int64_t type, int64_t count, void *result, const void *x) {
  if (type == DTOPT_F64)
    mapOnHost(count, result, x, [](double v) { return std::sqrt(v); });
  else
    DTOPT_XPU_CALL(xdnn::sqrt<float>, context(), floats(x), floats(result),
                   static_cast<int>(count));
}

void dtopt_xpu_fill(int64_t type, int64_t count, void *result, double value) {
  if (type == DTOPT_F64)
    Xpu::current().put(result, std::vector(count, value));
  else
    DTOPT_XPU_CALL(xdnn::constant<float>, context(), floats(result),
                   static_cast<int>(count), static_cast<float>(value));
}

double dtopt_xpu_reduce(int64_t combiner, int64_t type, int64_t count,
                        const void *x, double factor) {
  if (type == DTOPT_F64 || combiner != DTOPT_XPU_SUM_SQUARES)
    return reduceOnHost(combiner, type, count, x, factor);
  // Beside a smaller sum, squares that vanished in f32 might matter.
  constexpr float kSmallest = 1e-24F;
  const Xpu &xpu = Xpu::current();
  float *squares = floats(xpu.ownTemporary()), *total = squares + count;
  dtopt_xpu_mul(type, count, squares, x, x);
  const Shape shape = {static_cast<int>(count)}, axes = {0};
  DTOPT_XPU_CALL(xdnn::reduce_sum<float>, context(), squares, total, shape,
                 axes);
  float sum = xpu.fetch<float>(total, 1).front();
  if (!std::isfinite(sum) || sum < kSmallest)
    return reduceOnHost(combiner, type, count, x, factor);
  return sum * factor * factor;
}

const void *dtopt_xpu_gather(int64_t temporary, int64_t rows, int64_t bytes,
                             const void *from, int64_t pitch) {
  if (rows == 1 || pitch == bytes)
    return from;
  void *dense = dtopt_xpu_temporary(temporary);
  Xpu::current().copyRows(rows, bytes, dense, bytes, from, pitch);
  return dense;
}

void dtopt_xpu_scatter(const void *from, int64_t rows, int64_t bytes, void *to,
                       int64_t pitch) {
  if (from != to)
    Xpu::current().copyRows(rows, bytes, to, pitch, from, bytes);
}

void dtopt_xpu_fetch(void *host, const void *from, int64_t bytes) {
  Xpu::current().copyToHost(host, from, bytes);
}

void dtopt_xpu_put(void *to, double value) {
  Xpu::current().copyFromHost(to, &value, sizeof(value));
}
