// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Spreads a kernel over a grid: x over a row's elements, y over the rows or
// the parts, and z over the matrices.

#include "Gpu/GpuModule.h"
#include "VectorKernel.h"

#include "dtopt-c/Backend.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {
namespace {

constexpr int64_t kAccessBytes = 16;
/// More elements would take more registers than a thread has at half occupancy.
constexpr int64_t kMostLanes = 4;

class GpuKernel : public VectorKernel {
public:
  GpuKernel(Lowering &lowering, sched::KernelOp op)
      : VectorKernel(lowering, op) {}

private:
  SmallVector<Value> begin(TypeRange types) override {
    number = lowering.gpuKernelCount++;
    function = beginGpuKernel(builder, number, kernel.getSymName(), types);
    return llvm::to_vector_of<Value>(function.getArguments());
  }

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(builder, value);
  }
  Value word(Value position) {
    return arith::IndexCastOp::create(builder, builder.getI64Type(), position);
  }
  Value thread() { return gpu::ThreadIdOp::create(builder, gpu::Dimension::x); }
  Share blocksAlong(gpu::Dimension along) {
    return {word(gpu::BlockIdOp::create(builder, along)),
            word(gpu::GridDimOp::create(builder, along))};
  }

  void once(function_ref<void()> body) override {
    Value own = thread();
    onlyIf(
        arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, own, index(0)),
        body);
  }

  Share shareOf(Dimension dimension) override {
    if (dimension != Dimension::Columns)
      return blocksAlong(dimension == Dimension::Rows ? gpu::Dimension::y
                                                      : gpu::Dimension::z);
    auto [first, stride] = buildThreadRange(builder);
    return {word(first), word(stride)};
  }

  Share blockInMatrix() override {
    Share x = blocksAlong(gpu::Dimension::x),
          y = blocksAlong(gpu::Dimension::y);
    return {add(multiply(y.first, x.stride), x.first),
            multiply(x.stride, y.stride)};
  }

  /// A tree of fixed shape, so every run gives the same bits.
  Value combineOverBlock(sched::Combiner combiner, Value value) override {
    if (!shared)
      shared = addSharedMemory(builder, function, DTOPT_BLOCK_THREADS,
                               value.getType());
    Value own = thread();
    memref::StoreOp::create(builder, value, shared, own);
    for (int64_t half = DTOPT_BLOCK_THREADS / 2; half > 0; half /= 2) {
      gpu::BarrierOp::create(builder);
      Value distance = index(half);
      onlyIf(arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, own,
                                   distance),
             [&] {
               Value partner = arith::AddIOp::create(builder, own, distance);
               Value theirs = memref::LoadOp::create(builder, shared, partner);
               Value both = combine(
                   combiner, memref::LoadOp::create(builder, shared, own),
                   theirs);
               memref::StoreOp::create(builder, both, shared, own);
             });
    }
    Value total = memref::LoadOp::create(builder, shared, own);
    // The next values must not overwrite what is still being read.
    gpu::BarrierOp::create(builder);
    return total;
  }

  /// A column's total must stay with one thread, however its rows are aligned.
  int64_t vectorWidth() override {
    int64_t narrowest = sizeof(double);
    for (Operation *op : opsByLevel.back())
      for (Value operand : op->getOperands()) {
        if (!isa<sched::ElementType>(operand.getType()))
          continue;
        sched::Access access = accessOf(operand);
        if (access == sched::Access::Diagonal ||
            (access == sched::Access::Column && isa<sched::AccumulateOp>(op)))
          return 0;
        narrowest = std::min(narrowest, bytesOf(typeOf(operand)));
      }
    return std::min(kAccessBytes / narrowest, kMostLanes);
  }

  int64_t alignmentOf(Value element) override {
    return std::min(kAccessBytes, kMostLanes * bytesOf(typeOf(element)));
  }

  gpu::GPUFuncOp function;
  Value shared;
};

} // namespace

std::unique_ptr<Kernel> createGpuKernel(Lowering &lowering,
                                        sched::KernelOp op) {
  return std::make_unique<GpuKernel>(lowering, op);
}

} // namespace dtopt
