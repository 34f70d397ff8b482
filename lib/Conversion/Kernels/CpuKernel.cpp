// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lowers a kernel to vector loops for one CPU thread.

#include "VectorKernel.h"

using namespace mlir;

namespace dtopt {
namespace {

class CpuKernel : public VectorKernel {
public:
  CpuKernel(Lowering &lowering, sched::KernelOp op)
      : VectorKernel(lowering, op) {}

private:
  /// LLVM splits this into as many registers as the processor needs.
  int64_t vectorWidth() override { return 16; }

  /// Only a non-temporal store needs more than an element's alignment.
  int64_t alignmentOf(Value element) override {
    bool isShared = llvm::any_of(element.getUsers(), [](Operation *user) {
      auto store = dyn_cast<sched::StoreOp>(user);
      return store && store.getNeighbours();
    });
    return bytesOf(typeOf(element)) * (isShared ? vectorWidth() : 1);
  }
};

} // namespace

std::unique_ptr<Kernel> createCpuKernel(Lowering &lowering,
                                        sched::KernelOp op) {
  return std::make_unique<CpuKernel>(lowering, op);
}

} // namespace dtopt
