// Converts tensors to and from the forms in which a target reduces them.

#include "Lowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace dtopt {

static Value mapElements(RuntimeBuilder &builder, Value tensor, Type element,
                         function_ref<Value(Value)> convert) {
  Value empty = tensor::EmptyOp::create(
      builder, tensor::getMixedSizes(builder, builder.getLoc(), tensor),
      element);
  auto map = linalg::MapOp::create(
      builder, tensor, empty, [&](OpBuilder &body, Location, ValueRange own) {
        OpBuilder::InsertPoint outside = builder.saveInsertionPoint();
        builder.setInsertionPointToStart(body.getBlock());
        linalg::YieldOp::create(builder, convert(own.front()));
        builder.restoreInsertionPoint(outside);
      });
  return map->getResult(0);
}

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

Value encode(RuntimeBuilder &builder, Value tensor, Wire wire) {
  return mapElements(builder, tensor, wire.type, [&](Value element) -> Value {
    if (isa<FloatType>(wire.type))
      return builder.convertFloat(element, wire.type);
    if (isa<FloatType>(element.getType()))
      return toSortKey(builder, element, wire);
    if (element.getType().isInteger(1))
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
  Type wanted = written.type;
  auto decode = [&](Value element) -> Value {
    if (!isa<FloatType>(wanted))
      return arith::TruncIOp::create(builder, wanted, element);
    if (!isa<FloatType>(wire.type))
      element = arith::BitcastOp::create(builder, floatLike(builder, wire.type),
                                         flipIfNegative(builder, element));
    else if (written.reduction == Reduction::Mean)
      element = arith::DivFOp::create(
          builder, element, arith::SIToFPOp::create(builder, wire.type, terms));
    return builder.convertFloat(element, wanted);
  };
  Value output = builder.tensorAt(
      pointer(0), RankedTensorType::get({ShapedType::kDynamic}, wire.type),
      count);
  Value result = mapElements(builder, output, wanted, decode);
  builder.copyTo(pointer(3), result, count);
  return lowering.define(function);
}

} // namespace dtopt
