// Spreads a kernel over a grid: x over a part's elements, y over the parts of a
// set, and z over the sets.

#include "Gpu/GpuModule.h"
#include "VectorKernel.h"

#include "dtopt-c/Backend.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {
namespace {

constexpr int64_t kAccessBytes = 16;

class GpuKernel : public VectorKernel {
public:
  GpuKernel(Lowering &lowering, const Twine &name)
      : VectorKernel(lowering.builder) {
    SmallVector<Type> words;
    for (size_t field = 0; field < sizeof(dtopt_kernel_arguments);
         field += sizeof(int64_t))
      words.push_back(field < DTOPT_FIELD(part_count) ? builder.pointerType()
                      : field < DTOPT_FIELD(scale)
                          ? builder.getI64Type()
                          : Type(builder.getF64Type()));
    index = lowering.gpuKernelCount++;
    function = beginGpuKernel(builder, index, name, words);
  }

  Value argument(size_t field, Type type) override {
    Value word = function.getArgument(field / sizeof(int64_t));
    return type.isIndex() ? arith::IndexCastOp::create(builder, type, word)
                          : word;
  }

  void once(function_ref<void()> body) override {
    onlyIf(arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, thread(),
                                 constant(0)),
           body);
  }

private:
  Value thread() { return gpu::ThreadIdOp::create(builder, gpu::Dimension::x); }

  Share shareOf(Dimension dimension) override {
    if (dimension == Dimension::Elements) {
      auto [first, stride] = buildThreadRange(builder);
      return {first, stride};
    }
    gpu::Dimension along =
        dimension == Dimension::Parts ? gpu::Dimension::y : gpu::Dimension::z;
    return {gpu::BlockIdOp::create(builder, along),
            gpu::GridDimOp::create(builder, along)};
  }

  Share shareInBlock() override {
    return {thread(), constant(DTOPT_BLOCK_THREADS)};
  }

  Value blockNumber() override {
    Value row = gpu::BlockIdOp::create(builder, gpu::Dimension::y);
    Value before = arith::MulIOp::create(
        builder, row, gpu::GridDimOp::create(builder, gpu::Dimension::x));
    return arith::AddIOp::create(
        builder, before, gpu::BlockIdOp::create(builder, gpu::Dimension::x));
  }

  /// A tree of fixed shape, so every run gives the same bits.
  Value sumOverBlock(Value value) override {
    auto space =
        builder.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
    Value shared = function.addWorkgroupAttribution(
        MemRefType::get({DTOPT_BLOCK_THREADS}, value.getType(), AffineMap(),
                        space),
        builder.getLoc());
    Value own = thread();
    memref::StoreOp::create(builder, value, shared, own);
    for (int64_t half = DTOPT_BLOCK_THREADS / 2; half > 0; half /= 2) {
      gpu::BarrierOp::create(builder);
      Value distance = constant(half);
      onlyIf(arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, own,
                                   distance),
             [&] {
               Value partner = arith::AddIOp::create(builder, own, distance);
               Value theirs = memref::LoadOp::create(builder, shared, partner);
               Value sum = arith::AddFOp::create(
                   builder, memref::LoadOp::create(builder, shared, own),
                   theirs);
               memref::StoreOp::create(builder, sum, shared, own);
             });
    }
    Value sum = memref::LoadOp::create(builder, shared, own);
    // The next set's values must not overwrite what is still being read.
    gpu::BarrierOp::create(builder);
    return sum;
  }

  int64_t vectorWidth() const override {
    int64_t narrowest = sizeof(double);
    for (const ArrayInfo &info : arrays)
      narrowest = std::min(narrowest, bytesOf(info.element));
    return kAccessBytes / narrowest;
  }

  llvm::MaybeAlign vectorAlignment() const override {
    return llvm::Align(kAccessBytes);
  }

  gpu::GPUFuncOp function;
};

} // namespace

std::unique_ptr<Kernel> createGpuKernel(Lowering &lowering, const Twine &name) {
  return std::make_unique<GpuKernel>(lowering, name);
}

} // namespace dtopt
