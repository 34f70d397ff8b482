#ifndef DTOPT_LIB_RUNTIME_CUDA_GPU_H
#define DTOPT_LIB_RUNTIME_CUDA_GPU_H

#include "Libraries.h"
#include "dtopt-c/Backend.h"

#include <set>
#include <vector>

namespace dtopt::runtime::cuda {

inline Address addressOf(const void *memory) {
  return reinterpret_cast<Address>(memory);
}

class Lane;

/// One GPU's primary context, and the stream that does a rank's computing.
class Gpu {
public:
  explicit Gpu(Handle stream) : stream(stream) {}
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  void select(int64_t chosen);
  /// Selects it again, on any thread.
  void makeCurrent() const;
  Handle getStream() const { return stream; }

  void *allocate(size_t bytes) const;
  void synchronize() const;
  void loadKernels(const char *image, const char *const *names, size_t count,
                   Handle *kernels);
  void launch(const dtopt_launch &launch);
  void prepareToMultiply();
  void multiply(const dtopt_product &product);
  void addToDiagonal(void *matrices, int64_t batch, int64_t side, double value,
                     dtopt_dtype type);

  bool isCapturing() const;
  /// Fails if the stream is being captured, which `what` cannot be.
  void refuseCapture(const char *what) const;
  Handle stamp() const;
  double redeem(Handle stamp);

  dtopt_device table = {};
  /// Those that exist on it. Waiting for the device watches them for faults.
  std::set<Lane *> lanes;

private:
  void open(int64_t chosen);
  /// Makes the first `columns` of some rows of the result.
  void multiplyStrip(const dtopt_product &product, int64_t top, int64_t rows,
                     int64_t columns) const;

  int64_t ordinal = -1;
  int device = 0, processors = 0;
  Handle context = nullptr, stream, ownStream = nullptr;
  std::vector<Handle> modules, squareKernels;
  std::vector<void *> parameters;
  Handle blasHandle = nullptr;
  void *blasWorkspace = nullptr;
  /// The stamp that was last redeemed, and its time.
  Handle lastStamp = nullptr;
  double lastSeconds = 0;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_GPU_H
