// Turns a kernel into calls of dtopt-c/XpuKernels.h. The body is built for one
// element, and then each of its ops becomes a call on a whole chunk.

#include "Kernel.h"

#include "dtopt-c/XpuKernels.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {
namespace {

/// Rewrites one body. There, loads and stores stand for whole chunks, and an
/// unrealized cast for the address of a chunk.
class ChunkRewriter {
public:
  ChunkRewriter(RuntimeBuilder &builder, Value count,
                ArrayRef<Operation *> loads)
      : builder(builder), count(count) {
    for (Operation *load : loads)
      places[load->getResult(0)] = load->getOperand(0);
    replaced.assign(loads.begin(), loads.end());
  }

  LogicalResult run(Block &body) {
    OpBuilder::InsertionGuard guard(builder);
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body))) {
      if (llvm::none_of(op->getOperands(),
                        [&](Value value) { return places.contains(value); }))
        continue;
      builder.setInsertionPoint(op);
      current = op;
      if (failed(rewrite(op)) || temporaries.size() > DTOPT_XPU_TEMPORARIES)
        return error(op, Rule::UnsupportedOnTarget)
               << "this rule's " << op->getName().getStringRef()
               << " cannot be made of XDNN's operations";
      replaced.push_back(op);
    }
    for (Operation *op : llvm::reverse(replaced))
      op->erase();
    return success();
  }

private:
  Value typeOf(Value value) { return builder.i64(dtypeWord(value.getType())); }
  Value number(double value) {
    return arith::ConstantOp::create(builder, builder.getF64FloatAttr(value));
  }
  Value widened(Value scalar) {
    return builder.convertFloat(scalar, builder.getF64Type());
  }
  bool isLive(Value value) const {
    return llvm::any_of(value.getUsers(), [&](Operation *user) {
      return !user->isBeforeInBlock(current);
    });
  }

  /// A temporary that holds nothing that is still needed.
  Value placeFor(Value value) {
    auto *free = llvm::find_if(temporaries,
                               [&](Value holder) { return !isLive(holder); });
    if (free == temporaries.end())
      free = &temporaries.emplace_back();
    *free = value;
    return places[value] = builder.callSymbol(
               kXpuPrefix + "temporary",
               builder.i64(free - temporaries.begin()), builder.pointerType());
  }

  void call(StringRef name, Value result, Value place, ValueRange operands) {
    SmallVector<Value> all = {typeOf(result), count, place};
    llvm::append_range(all, operands);
    builder.callSymbol(kXpuPrefix + name, all);
  }
  LogicalResult compute(StringRef name, ValueRange operands) {
    Value result = current->getResult(0);
    call(name, result, placeFor(result), operands);
    return success();
  }

  /// With one scalar operand, most arithmetic is a `scale`.
  LogicalResult rewriteBinary(StringRef name) {
    Value left = current->getOperand(0), right = current->getOperand(1);
    Value x = places.lookup(left), y = places.lookup(right);
    if (x && y)
      return compute(name, {x, y});
    Value chunk = x ? x : y, scalar = widened(x ? right : left);
    if (isa<arith::MulFOp>(current))
      return compute("scale", {chunk, scalar, number(0)});
    if (isa<arith::AddFOp>(current))
      return compute("scale", {chunk, number(1), scalar});
    if (isa<arith::SubFOp>(current))
      return compute("scale",
                     {chunk, number(x ? 1 : -1),
                      x ? arith::NegFOp::create(builder, scalar) : scalar});
    return failure();
  }

  LogicalResult rewriteStore(LLVM::StoreOp store) {
    Value value = store.getValue();
    // What was loaded from there and is still needed has to move first.
    for (Operation *load : replaced)
      if (Value old = isa<LLVM::LoadOp>(load) ? load->getResult(0) : Value();
          old && places[old] == store.getAddr() && isLive(old))
        call("cast", old, placeFor(old), {store.getAddr(), typeOf(old)});
    call("cast", value, store.getAddr(), {places[value], typeOf(value)});
    return success();
  }

  LogicalResult rewrite(Operation *any) {
    Value first = any->getOperand(0);
    return TypeSwitch<Operation *, LogicalResult>(any)
        .Case([&](arith::AddFOp) { return rewriteBinary("add"); })
        .Case([&](arith::SubFOp) { return rewriteBinary("sub"); })
        .Case([&](arith::MulFOp) { return rewriteBinary("mul"); })
        .Case([&](arith::DivFOp) { return rewriteBinary("div"); })
        .Case(
            [&](math::SqrtOp) { return compute("sqrt", Value(places[first])); })
        .Case<arith::ExtFOp, arith::TruncFOp>([&](Operation *) {
          return compute("cast", {places[first], typeOf(first)});
        })
        .Case([&](LLVM::StoreOp store) { return rewriteStore(store); })
        .Case([&](UnrealizedConversionCastOp address) {
          address.getResult(0).replaceAllUsesWith(places[first]);
          return success();
        })
        .Default(failure());
  }

  RuntimeBuilder &builder;
  Value count;
  Operation *current = nullptr;
  /// The address of each value that is a chunk.
  DenseMap<Value, Value> places;
  /// The value that each holds.
  SmallVector<Value> temporaries;
  SmallVector<Operation *> replaced;
};

class XpuKernel : public Kernel {
public:
  XpuKernel(Lowering &lowering, const Twine &name)
      : Kernel(lowering.builder), lowering(lowering) {
    beginHostFunction(lowering, name);
  }

  Value load(Array from, Type as) override {
    loads.push_back(LLVM::LoadOp::create(builder, arrays[from.index].element,
                                         chunks[from.index]));
    return builder.convertFloat(loads.back()->getResult(0), as);
  }

  void store(Value value, Array to) override {
    LLVM::StoreOp::create(builder,
                          builder.convertFloat(value, arrays[to.index].element),
                          chunks[to.index]);
  }

  bool updateByRoutine(const Bucket &bucket, Value gradient, Array weights,
                       ArrayRef<Array> states) override {
    auto rule = dyn_cast<AdamWOp>(*UpdateRuleOpInterface(bucket.cohort->rule));
    if (!rule || rule.getAmsgrad() || !arrays[weights.index].element.isF32())
      return false;
    Value tally = pointer(DTOPT_FIELD(tally));
    SmallVector<Value> operands = {
        chunkSize, chunks[weights.index], chunks[states[0].index],
        chunks[states[1].index], addressOf(gradient)};
    for (size_t field :
         {offsetof(dtopt_tally, lr), offsetof(dtopt_tally, step)})
      operands.push_back(builder.loadField(tally, field, builder.getF64Type()));
    for (size_t setting = 0; setting < rule.getSettings().size(); ++setting)
      operands.push_back(builder.loadField(pointer(DTOPT_FIELD(settings)),
                                           setting * sizeof(double),
                                           builder.getF64Type()));
    builder.callSymbol(kXpuPrefix + "adamw", operands);
    return true;
  }

private:
  Value addressOf(Value chunk) {
    return UnrealizedConversionCastOp::create(builder, builder.pointerType(),
                                              chunk)
        .getResult(0);
  }

  Value square(Array from, Value factor) override {
    Type type = arithmeticTypeFor(arrays[from.index].element);
    return builder.callSymbol(kXpuPrefix + "square_sum",
                              {builder.i64(dtypeWord(type)), chunkSize,
                               addressOf(load(from, type)), factor},
                              builder.getF64Type());
  }

  Value onElements(Value count, Value sum, Body body) override {
    Value step = constant(DTOPT_XPU_CHUNK);
    return loop(constant(0), count, step, sum, [&](Value first, Value soFar) {
      Value left = arith::SubIOp::create(builder, count, first);
      chunkSize = arith::IndexCastOp::create(
          builder, builder.getI64Type(),
          arith::MinSIOp::create(builder, left, step));
      chunks = llvm::map_to_vector(arrays, [&](const ArrayInfo &info) {
        return at(info.start, info.element, first);
      });
      loads.clear();
      Value term = body();
      if (failed(ChunkRewriter(builder, chunkSize, loads)
                     .run(*builder.getBlock())))
        lowering.hasFailed = true;
      return soFar ? arith::AddFOp::create(builder, soFar, term) : Value();
    });
  }

  Lowering &lowering;
  Value chunkSize;
  SmallVector<Value> chunks;
  SmallVector<Operation *> loads;
};

} // namespace

std::unique_ptr<Kernel> createXpuKernel(Lowering &lowering, const Twine &name) {
  return std::make_unique<XpuKernel>(lowering, name);
}

} // namespace dtopt
