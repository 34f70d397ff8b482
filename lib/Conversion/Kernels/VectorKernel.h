#ifndef DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H
#define DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H

#include "Kernel.h"

namespace dtopt {

/// A kernel in which each thread loops over vectors of elements.
class VectorKernel : public Kernel {
public:
  mlir::Value splat(mlir::Value value) override;
  mlir::Value load(Array from, mlir::Type as) override;
  void store(mlir::Value value, Array to) override;

protected:
  using Kernel::Kernel;

  virtual int64_t vectorWidth() const = 0;
  /// What the address of a vector is a multiple of, if the target cares.
  virtual llvm::MaybeAlign vectorAlignment() const { return std::nullopt; }

  /// Within the body for an element. `width` is 0 for a scalar.
  llvm::SmallVector<mlir::Value> views;
  mlir::Value element, partSize;
  int64_t width = 0;

private:
  mlir::Value onElements(mlir::Value count, mlir::Value sum,
                         Body body) override;
  mlir::Value square(Array from, mlir::Value factor) override;
};

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_KERNELS_VECTORKERNEL_H
