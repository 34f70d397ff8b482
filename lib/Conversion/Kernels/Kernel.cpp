#include "Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace dtopt {

std::unique_ptr<Kernel> Kernel::create(Lowering &lowering, const Twine &name) {
  switch (lowering.plan.target->kernels) {
  case Target::Kernels::Vector:
    return createCpuKernel(lowering, name);
  case Target::Kernels::Gpu:
    return createGpuKernel(lowering, name);
  case Target::Kernels::LibraryCalls:
    return createXpuKernel(lowering, name);
  }
  llvm_unreachable("a form of kernels without a class");
}

void Kernel::beginHostFunction(Lowering &lowering, const Twine &name) {
  func::FuncOp function = builder.beginFunction("dtopt." + name);
  hostArguments = function.getArgument(0);
  index = lowering.define(function);
}

Value Kernel::argument(size_t field, Type type) {
  return builder.loadField(hostArguments, field, type);
}

Kernel::Share Kernel::shareOf(Dimension) { return {constant(0), constant(1)}; }

Value Kernel::constant(int64_t value) {
  return arith::ConstantIndexOp::create(builder, value);
}

Value Kernel::at(Value pointer, Type type, Value position) {
  return builder.advance(
      pointer, type,
      arith::IndexCastOp::create(builder, builder.getI64Type(), position));
}

static size_t offsetFieldFor(size_t field) {
  switch (field) {
  case DTOPT_FIELD(master):
  case DTOPT_FIELD(state):
    return offsetof(dtopt_part, state_offset);
  case DTOPT_FIELD(direction):
    return offsetof(dtopt_part, direction_offset);
  case DTOPT_FIELD(matrix):
    return offsetof(dtopt_part, matrix_offset);
  default:
    return offsetof(dtopt_part, bucket_offset);
  }
}

Kernel::Array Kernel::array(size_t field, Type type, Value skipped) {
  Value base = skipped ? at(pointer(field), type, skipped) : pointer(field);
  arrays.push_back({base, offsetFieldFor(field), type});
  return {arrays.size() - 1};
}

/// A loop in steps of one has few rounds, or holds the vector loop. Unrolling
/// and vectorizing those would take a third of the time to compile a step.
static void keepAsWritten(Operation *loop) {
  MLIRContext *context = loop->getContext();
  auto yes = BoolAttr::get(context, true);
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(context, /*disableNonforced=*/yes,
                                              {}, {}, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}, {}));
}

Value Kernel::loop(Value begin, Value end, Value step, Value sum,
                   function_ref<Value(Value, Value)> body) {
  SmallVector<Value, 1> carried(sum ? 1 : 0, sum);
  auto op = scf::ForOp::create(builder, begin, end, step, carried);
  if (isOneInteger(step))
    keepAsWritten(op);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.getBody());
  Value next =
      body(op.getInductionVar(), sum ? op.getRegionIterArg(0) : Value());
  if (!sum)
    return {};
  scf::YieldOp::create(builder, next);
  return op.getResult(0);
}

void Kernel::onlyIf(Value condition, function_ref<void()> body) {
  auto branch = scf::IfOp::create(builder, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  body();
}

void Kernel::forEachSet(function_ref<void(Value)> body) {
  auto [first, stride] = shareOf(Dimension::Sets);
  loop(first, argument(DTOPT_FIELD(set_count), builder.getIndexType()), stride,
       {}, [&](Value set, Value) {
         body(set);
         return Value();
       });
}

Value Kernel::onParts(Value set, Value sum, Body body) {
  Type indexType = builder.getIndexType();

  Value count = argument(DTOPT_FIELD(part_count), indexType);
  Value before = arith::MulIOp::create(builder, set, count);
  auto [first, stride] = shareOf(Dimension::Parts);
  return loop(first, count, stride, sum, [&](Value number, Value soFar) {
    number = arith::AddIOp::create(builder, before, number);
    Value bytes =
        arith::MulIOp::create(builder, number, constant(sizeof(dtopt_part)));
    Value part = at(pointer(DTOPT_FIELD(parts)), builder.getI8Type(), bytes);
    for (ArrayInfo &info : arrays) {
      info.offset = builder.loadField(part, info.offsetField, indexType);
      info.start = at(info.base, info.element, info.offset);
    }
    return onElements(
        builder.loadField(part, offsetof(dtopt_part, count), indexType), soFar,
        body);
  });
}

void Kernel::forEachElement(Value set, function_ref<void()> body) {
  onParts(set, {}, [&] {
    body();
    return Value();
  });
}

Value Kernel::partialSum(Value set, Value number) {
  Value before =
      arith::MulIOp::create(builder, set, constant(DTOPT_PARTIAL_SUMS));
  return at(pointer(DTOPT_FIELD(partial_sums)), builder.getF64Type(),
            arith::AddIOp::create(builder, before, number));
}

void Kernel::addSquares(Value set, Array from, Value factor) {
  Value zero = arith::ConstantOp::create(builder, builder.getF64FloatAttr(0));
  Value sum =
      sumOverBlock(onParts(set, zero, [&] { return square(from, factor); }));
  once([&] {
    Value partial = partialSum(set, blockNumber());
    Value before = builder.loadField(partial, 0, sum.getType());
    builder.storeField(partial, 0, arith::AddFOp::create(builder, before, sum));
  });
}

void Kernel::addUp(Value set) {
  Value zero = arith::ConstantOp::create(builder, builder.getF64FloatAttr(0));
  auto [first, stride] = shareInBlock();
  Value sum =
      sumOverBlock(loop(first, constant(DTOPT_PARTIAL_SUMS), stride, zero,
                        [&](Value number, Value soFar) -> Value {
                          Value partial = partialSum(set, number);
                          Value term =
                              builder.loadField(partial, 0, zero.getType());
                          builder.storeField(partial, 0, zero);
                          return arith::AddFOp::create(builder, soFar, term);
                        }));
  once([&] {
    builder.storeField(at(pointer(DTOPT_FIELD(totals)), zero.getType(), set), 0,
                       sum);
  });
}

} // namespace dtopt
