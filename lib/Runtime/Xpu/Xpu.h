// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A Kunlun XPU, through XRE and XDNN. Only names from the SDK's headers are
// used here, never their values, and only lengths that fit the `int` of older
// SDKs.

#ifndef DTOPT_LIB_RUNTIME_XPU_XPU_H
#define DTOPT_LIB_RUNTIME_XPU_XPU_H

#include "Error.h"
#include "dtopt-c/Backend.h"
#include "dtopt-c/XpuKernels.h"

#include <atomic>
#include <vector>
#include <xpu/runtime.h>
#include <xpu/xdnn.h>

/// Calls a function of XRE, XDNN or BKCL, and checks its status.
#define DTOPT_XPU_CALL(function, ...)                                          \
  ::dtopt::runtime::xpu::checkStatus(#function, function(__VA_ARGS__))

namespace dtopt::runtime::xpu {

namespace xdnn = baidu::xpu::api;

template <typename Extents>
concept AreShapes =
    requires(xdnn::Context *context, float *x, int32_t *words, Extents shape) {
      xdnn::reduce_sum(context, x, x, shape, shape);
      xdnn::strided_slice(context, words, words, shape, shape, shape, shape);
      xdnn::strided_slice_view_update(context, words, words, shape, shape,
                                      shape, shape, shape);
    };
/// Older SDKs take only the second kind.
using Shape = std::conditional_t<AreShapes<std::vector<int64_t>>,
                                 std::vector<int64_t>, std::vector<int>>;

inline void checkStatus(const char *function, int status) {
  if (status != 0)
    fail(function, " failed with status ", status);
}

/// One XPU, and the one stream that does a rank's computing and communication.
class Xpu {
public:
  explicit Xpu(XPUStream stream) : stream(stream) {}
  Xpu(const Xpu &) = delete;
  Xpu &operator=(const Xpu &) = delete;
  ~Xpu();

  /// The one whose kernel is running on this thread.
  static Xpu &current();

  void select(int64_t chosen);
  /// Selects it again, on any thread.
  void makeCurrent() const;
  XPUStream getStream() const { return stream; }
  xdnn::Context *getContext() const { return context; }

  void *allocate(size_t bytes) const;
  void release(void *memory) const;
  void zero(void *memory, size_t bytes) const;
  void copy(void *to, const void *from, size_t bytes) const;
  void copyToHost(void *host, const void *memory, size_t bytes) const;
  void copyFromHost(void *memory, const void *host, size_t bytes) const;
  void synchronize() const;
  void launch(const dtopt_launch &launch);

  /// Between any two float types, for at most a chunk.
  void cast(dtopt_dtype type, int64_t count, void *result, const void *x,
            dtopt_dtype xType) const;
  void gemm(const dtopt_product &product) const;
  /// Bit for bit. Lengths and pitches are in bytes.
  void copyRows(int64_t rows, int64_t bytes, void *to, int64_t toPitch,
                const void *from, int64_t fromPitch) const;

  /// Each has room for a chunk. Those of kernels are made when they are needed.
  void *temporary(int64_t index);
  void *ownTemporary() const { return temporaries.front(); }

  /// XDNN has no f64, so such work is done on a copy on the host.
  template <typename T>
  std::vector<T> fetch(const void *memory, int64_t count) const {
    std::vector<T> values(count);
    copyToHost(values.data(), memory, count * sizeof(T));
    return values;
  }
  template <typename T>
  void put(void *memory, const std::vector<T> &values) const {
    copyFromHost(memory, values.data(), values.size() * sizeof(T));
  }

  dtopt_device table = {};
  /// Set if a call of BKCL has not returned, behind which all work would wait.
  std::atomic<bool> isStuck = false;

private:
  void roundTo(dtopt_dtype precision, void *floats, int64_t count) const;

  int64_t ordinal = -1;
  XPUStream stream, ownStream = nullptr;
  xdnn::Context *context = nullptr;
  std::vector<void *> temporaries;
};

/// Calls `visit(first, count)` for pieces of at most `limit` items.
template <typename Visitor>
void inPieces(int64_t total, int64_t limit, const Visitor &visit) {
  for (int64_t first = 0; first < total; first += limit)
    visit(first, static_cast<int>(std::min(limit, total - first)));
}

} // namespace dtopt::runtime::xpu

#endif // DTOPT_LIB_RUNTIME_XPU_XPU_H
