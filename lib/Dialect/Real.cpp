#include "dtopt/Dialect/Real.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace dtopt {

Real Real::constant(double number) const {
  Type type = value.getType();
  TypedAttr attribute =
      builder.getFloatAttr(getElementTypeOrSelf(type), number);
  if (auto vector = dyn_cast<VectorType>(type))
    attribute = SplatElementsAttr::get(vector, attribute);
  return {builder, arith::ConstantOp::create(builder, attribute)};
}

Real Real::roundedTo(Type type) const {
  if (type == value.getType())
    return *this;
  return {builder, arith::TruncFOp::create(builder, type, value)};
}

Real operator+(Real a, Value b) { return a.apply<arith::AddFOp>(b); }
Real operator-(Real a, Value b) { return a.apply<arith::SubFOp>(b); }
Real operator*(Real a, Value b) { return a.apply<arith::MulFOp>(b); }
Real operator/(Real a, Value b) { return a.apply<arith::DivFOp>(b); }
Real operator-(double a, Real b) { return b.constant(a) - b; }
Real operator*(double a, Real b) { return b.constant(a) * b; }
Real operator/(double a, Real b) { return b.constant(a) / b; }
Real sqrt(Real a) { return a.apply<math::SqrtOp>(); }

/// One squaring for each bit of the count.
Real pow(Real base, Value count) {
  constexpr int kStepCountBits = 40;
  ImplicitLocOpBuilder &builder = base.builder;
  Value bits = arith::FPToUIOp::create(builder, builder.getI64Type(), count);
  Value none = arith::ConstantIntOp::create(builder, 0, 64);
  Real power = base.constant(1);
  for (int bit = 0; bit < kStepCountBits; ++bit) {
    Value masked = arith::AndIOp::create(
        builder, bits,
        arith::ConstantIntOp::create(builder, int64_t{1} << bit, 64));
    Value isSet =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, masked, none);
    Value times = power * base;
    power.value = arith::SelectOp::create(builder, isSet, times, power);
    base.value = base * base;
  }
  return power;
}

} // namespace dtopt
