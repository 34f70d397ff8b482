// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts tensors to and from the forms in which a target reduces them.

#include "Lowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace dtopt {

static FloatType floatLike(RuntimeBuilder &builder, Type integer) {
  return integer.isInteger(64) ? builder.getF64Type() : builder.getF32Type();
}

/// Turns a float's bits into an integer that sorts as the float does, and back.
static Value flipIfNegative(RuntimeBuilder &builder, Value bits) {
  Type type = bits.getType();
  Value sign = arith::ShRSIOp::create(
      builder, bits,
      arith::ConstantIntOp::create(builder, type,
                                   type.getIntOrFloatBitWidth() - 1));
  Value magnitude = arith::ShRUIOp::create(
      builder, sign, arith::ConstantIntOp::create(builder, type, 1));
  return arith::XOrIOp::create(builder, bits, magnitude);
}

/// A NaN becomes the integer that wins, which turns back into a NaN.
static Value toSortKey(RuntimeBuilder &builder, Value number, Wire wire) {
  number = builder.convertFloat(number, floatLike(builder, wire.type));
  unsigned width = wire.type.getIntOrFloatBitWidth();
  Value winner = arith::ConstantIntOp::create(
      builder, wire.type,
      wire.reduction == Reduction::Max ? APInt::getSignedMaxValue(width)
                                       : APInt::getSignedMinValue(width));
  Value isNaN =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNO, number, number);
  Value key = flipIfNegative(
      builder, arith::BitcastOp::create(builder, wire.type, number));
  return arith::SelectOp::create(builder, isNaN, winner, key);
}

/// Turns an unsigned integer into a signed one that sorts alike, and back.
static Value flipIfUnsigned(RuntimeBuilder &builder, Value bits, Wire written) {
  if (!written.type.isUnsignedInteger() ||
      (written.reduction != Reduction::Min &&
       written.reduction != Reduction::Max))
    return bits;
  Value top = arith::ConstantIntOp::create(
      builder, bits.getType(),
      APInt::getSignMask(written.type.getIntOrFloatBitWidth()));
  return arith::XOrIOp::create(builder, bits, top);
}

Value encode(RuntimeBuilder &builder, Value tensor, Wire written, Wire wire) {
  if (written.type.isUnsignedInteger())
    tensor = tensor::BitcastOp::create(
        builder,
        cast<ShapedType>(tensor.getType()).clone(signlessFor(written.type)),
        tensor);
  return builder.mapElements(tensor, wire.type, [&](ValueRange own) -> Value {
    Value element = flipIfUnsigned(builder, own.front(), written);
    if (isa<FloatType>(wire.type))
      return builder.convertFloat(element, wire.type);
    if (isa<FloatType>(written.type))
      return toSortKey(builder, element, wire);
    if (element.getType() == wire.type)
      return element;
    if (written.type.isInteger(1))
      return arith::ExtUIOp::create(builder, wire.type, element);
    return arith::ExtSIOp::create(builder, wire.type, element);
  });
}

int64_t buildDecoder(Lowering &lowering, Wire written, Wire wire) {
  RuntimeBuilder &builder = lowering.builder;
  OpBuilder::InsertionGuard guard(builder);
  func::FuncOp function = builder.beginFunction("dtopt.decode");
  auto pointer = [&](size_t index) {
    return builder.loadField(function.getArgument(0), index * sizeof(int64_t),
                             builder.pointerType());
  };
  Value terms = builder.loadField(pointer(1), 0, builder.getI64Type());
  Value count = builder.loadField(pointer(2), 0, builder.getI64Type());
  Type wanted = signlessFor(written.type);
  auto decode = [&](ValueRange own) -> Value {
    Value element = own.front();
    if (!isa<FloatType>(wanted)) {
      if (wanted != wire.type)
        element = arith::TruncIOp::create(builder, wanted, element);
      return flipIfUnsigned(builder, element, written);
    }
    if (!isa<FloatType>(wire.type))
      element = arith::BitcastOp::create(builder, floatLike(builder, wire.type),
                                         flipIfNegative(builder, element));
    else if (written.reduction == Reduction::Mean &&
             wire.reduction == Reduction::Sum)
      element = arith::DivFOp::create(
          builder, element, arith::SIToFPOp::create(builder, wire.type, terms));
    return builder.convertFloat(element, wanted);
  };
  Value output = builder.tensorAt(
      pointer(0), RankedTensorType::get({ShapedType::kDynamic}, wire.type),
      count);
  Value result = builder.mapElements(output, wanted, decode);
  builder.copyTo(pointer(3), result, count);
  return lowering.define(function);
}

} // namespace dtopt
