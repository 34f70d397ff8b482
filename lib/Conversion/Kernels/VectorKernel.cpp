#include "VectorKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace dtopt {

/// The body is built twice: on vectors, and on scalars for the rest.
Value VectorKernel::onElements(Value count, Value sum, Body body) {
  partSize = arith::IndexCastOp::create(builder, builder.getI64Type(), count);
  views = llvm::map_to_vector(arrays, [&](const ArrayInfo &info) {
    return builder.view(info.start,
                        MemRefType::get({ShapedType::kDynamic}, info.element),
                        partSize);
  });
  auto addTerm = [&](Value position, Value soFar) -> Value {
    element = position;
    Value term = body();
    return soFar ? arith::AddFOp::create(builder, soFar, term) : Value();
  };

  width = vectorWidth();
  Value lanes = constant(width);
  Value rest = arith::AndIOp::create(builder, count, constant(-width));
  if (vectorAlignment()) {
    Value offsets = constant(0);
    for (const ArrayInfo &info : arrays)
      offsets = builder.createOrFold<arith::OrIOp>(info.offset, offsets);
    Value isAligned = arith::CmpIOp::create(
        builder, arith::CmpIPredicate::eq,
        arith::AndIOp::create(builder, offsets, constant(width - 1)),
        constant(0));
    rest = arith::SelectOp::create(builder, isAligned, rest, constant(0));
  }
  auto [first, stride] = shareOf(Dimension::Elements);
  Value sums;
  if (sum)
    sums = arith::ConstantOp::create(
        builder, builder.getZeroAttr(VectorType::get({width}, sum.getType())));
  sums =
      loop(builder.createOrFold<arith::MulIOp>(first, lanes), rest,
           builder.createOrFold<arith::MulIOp>(stride, lanes), sums, addTerm);
  if (sum)
    sum = vector::ReductionOp::create(builder, vector::CombiningKind::ADD, sums,
                                      sum);
  width = 0;
  return loop(builder.createOrFold<arith::AddIOp>(rest, first), count, stride,
              sum, addTerm);
}

Value VectorKernel::splat(Value value) {
  if (width == 0)
    return value;
  return vector::BroadcastOp::create(
      builder, VectorType::get({width}, value.getType()), value);
}

Value VectorKernel::load(Array from, Type as) {
  Value value;
  if (width == 0)
    value = memref::LoadOp::create(builder, views[from.index], element);
  else
    value = vector::LoadOp::create(
        builder, VectorType::get({width}, arrays[from.index].element),
        views[from.index], element, /*nontemporal=*/false, vectorAlignment());
  return builder.convertFloat(value, as);
}

void VectorKernel::store(Value value, Array to) {
  value = builder.convertFloat(value, arrays[to.index].element);
  if (width == 0)
    memref::StoreOp::create(builder, value, views[to.index], element);
  else
    vector::StoreOp::create(builder, value, views[to.index], element,
                            /*nontemporal=*/false, vectorAlignment());
}

/// In f64, where the squares of finite f32 values cannot overflow.
Value VectorKernel::square(Array from, Value factor) {
  Value value = load(from, builder.getF64Type());
  value = builder.createOrFold<arith::MulFOp>(value, splat(factor));
  return arith::MulFOp::create(builder, value, value);
}

} // namespace dtopt
