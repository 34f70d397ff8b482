// A kernel for one processor, which also reaches into the memory that the other
// ranks of its node share with it.

#include "VectorKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {
namespace {

class CpuKernel : public VectorKernel {
public:
  CpuKernel(Lowering &lowering, const Twine &name)
      : VectorKernel(lowering.builder) {
    beginHostFunction(lowering, name);
  }

  Value takeFromNeighbours(Array from, Type as) override {
    return forEachNeighbour(
        from, DTOPT_FIELD(summed_neighbours), load(from, as), [&](Value soFar) {
          Value theirs = load(from, as);
          store(arith::ConstantOp::create(
                    builder, builder.getZeroAttr(theirs.getType())),
                from);
          return arith::AddFOp::create(builder, soFar, theirs);
        });
  }

  /// Past the cache, so that the old values need not be read. Buckets and their
  /// parts are aligned to whole vectors.
  void storeAtNeighbours(Value value, Array to) override {
    value = builder.convertFloat(value, arrays[to.index].element);
    forEachNeighbour(to, DTOPT_FIELD(published_neighbours), {}, [&](Value) {
      if (width == 0)
        store(value, to);
      else
        vector::StoreOp::create(
            builder, value, views[to.index], element, /*nontemporal=*/true,
            llvm::Align(width * bytesOf(arrays[to.index].element)));
      return Value();
    });
  }

private:
  /// LLVM splits this into as many registers as the processor needs.
  int64_t vectorWidth() const override { return 16; }

  /// Builds `body` with the array's view at each of the neighbours that the
  /// field counts. It takes the sum so far, and gives the new one.
  Value forEachNeighbour(Array array, size_t countField, Value sum,
                         function_ref<Value(Value)> body) {
    auto field = [&](size_t offset, Type type) {
      Value &loaded = neighbourFields[offset];
      if (!loaded) {
        OpBuilder::InsertionGuard guard(builder);
        builder.setInsertionPointToStart(hostArguments.getParentBlock());
        loaded = argument(offset, type);
      }
      return loaded;
    };
    const ArrayInfo &info = arrays[array.index];
    Value distances = field(DTOPT_FIELD(neighbours), builder.pointerType());
    Value count = field(countField, builder.getIndexType());
    return loop(
        constant(0), count, constant(1), sum, [&](Value number, Value soFar) {
          Type word = builder.getI64Type();
          Value distance =
              builder.loadField(at(distances, word, number), 0, word);
          llvm::SaveAndRestore theirs(
              views[array.index],
              builder.view(
                  builder.advance(info.start, builder.getI8Type(), distance),
                  cast<MemRefType>(views[array.index].getType()), partSize));
          return body(soFar);
        });
  }

  /// Loaded once, as the loops' stores could overwrite them for all LLVM knows.
  DenseMap<size_t, Value> neighbourFields;
};

} // namespace

std::unique_ptr<Kernel> createCpuKernel(Lowering &lowering, const Twine &name) {
  return std::make_unique<CpuKernel>(lowering, name);
}

} // namespace dtopt
