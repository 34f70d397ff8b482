// The part of Kunlun's kernel library (XDNN) that the stand-in has.
//
// Names and argument orders are the SDK's; older SDKs take lengths as `int`.
// The templates exist for float and for the types that their comments name.
// Others do not link.

#ifndef DTOPT_TEST_STANDINS_XPU_XDNN_H
#define DTOPT_TEST_STANDINS_XPU_XDNN_H

#include "xpu/runtime.h"

#include <cstdint>
#include <vector>

// The SDK has these two in the global namespace.
struct float16 {
  uint16_t opaque;
};
struct bfloat16 {
  uint16_t opaque;
};

namespace baidu::xpu::api {

enum Error_t {
  SUCCESS = 0,
  INVALID_PARAM = 43,
  RUNTIME_ERROR = 47,
  NO_ENOUGH_WORKSPACE = 67,
  NOT_IMPLEMENT = 89,
};

struct Activation_t {
  enum act_enum { LINEAR = 13 };
  Activation_t(act_enum type) : type(type) {}
  act_enum type;
};

struct Context {
  void set_stream(XPUStream stream) { xpu_stream = stream; }
  XPUStream get_stream() { return xpu_stream; }
  XPUStream xpu_stream = nullptr;
};

/// For the current device. Null on failure.
Context *create_context();
void destroy_context(Context *context);

/// Between float and float16 or bfloat16.
template <typename TX, typename TY>
int cast(Context *context, const TX *x, TY *y, int64_t count);

/// These two also take int8_t.
template <typename T>
int copy(Context *context, const T *x, T *y, int64_t count);
template <typename T>
int constant(Context *context, T *y, int64_t count, T value);

/// y = x * factor + bias, or (x + bias) * factor.
template <typename T>
int scale(Context *context, const T *x, T *y, int64_t count,
          bool biasAfterScale, float factor, float bias);
template <typename T>
int sqrt(Context *context, const T *x, T *y, int64_t count);

template <typename T>
int add(Context *context, const T *x, const T *y, T *z, int64_t count);
template <typename T>
int sub(Context *context, const T *x, const T *y, T *z, int64_t count);
template <typename T>
int mul(Context *context, const T *x, const T *y, T *z, int64_t count);
template <typename T>
int div(Context *context, const T *x, const T *y, T *z, int64_t count);

/// Newer SDKs also take vectors of int64_t, which makes a braced list
/// ambiguous. Only vectors of int suit all of them.
template <typename T>
int reduce_sum(Context *context, const T *x, T *y,
               const std::vector<int> &shape, const std::vector<int> &axes);
#ifndef STAND_IN_XPU_LEGACY
template <typename T>
int reduce_sum(Context *context, const T *x, T *y,
               const std::vector<int64_t> &shape,
               const std::vector<int64_t> &axes);
#endif

/// The powers and the rate are single values in device memory. The powers are
/// those of this step, and are not updated.
template <typename T>
int adamw(Context *context, const T *gradient, const float *mean,
          const float *variance, const T *parameter, const float *beta1Power,
          const float *beta2Power, const float *rate, float *newMean,
          float *newVariance, T *newParameter, float beta1, float beta2,
          float epsilon, float decay, int64_t count);

/// y[m, n] = alpha * x[m, k] * w[k, n] + beta * y + bias[n], all row-major.
/// `TCalc` must be float; the three maxima, which quantization needs, null.
template <typename TX, typename TW, typename TY, typename TCalc>
int fc_fusion(Context *context, const TX *x, const TW *w, TY *y, int64_t m,
              int64_t n, int64_t k, bool transposeX, bool transposeW,
              const float *xMax, const float *wMax, float *yMax, int64_t ldx,
              int64_t ldw, int64_t ldy, float alpha, float beta,
              const float *bias, const Activation_t &activation);

} // namespace baidu::xpu::api

#endif // DTOPT_TEST_STANDINS_XPU_XDNN_H
