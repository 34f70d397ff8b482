// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds arith ops for scalars, and a rule's own ops for its tensors.

#include "dtopt/Dialect/Real.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace dtopt {

Real Real::constant(double number) const {
  Type type = isa<RuleTensorType>(value.getType()) ? builder.getF64Type()
                                                   : value.getType();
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

Real Real::map(ValueRange others, function_ref<Value(ValueRange)> body) const {
  SmallVector<Value> all = {value};
  llvm::append_range(all, others);
  if (llvm::none_of(ValueRange(all).getTypes(), llvm::IsaPred<RuleTensorType>))
    return {builder, body(all)};
  auto op = MapOp::create(builder, all, [&](ValueRange elements) {
    return SmallVector<Value>{body(elements)};
  });
  return {builder, op.getResult(0)};
}

Real operator+(Real a, Value b) { return a.apply<arith::AddFOp>(b); }
Real operator-(Real a, Value b) { return a.apply<arith::SubFOp>(b); }
Real operator*(Real a, Value b) { return a.apply<arith::MulFOp>(b); }
Real operator/(Real a, Value b) { return a.apply<arith::DivFOp>(b); }
Real operator+(Real a, double b) { return a + a.constant(b); }
Real operator-(double a, Real b) { return b.constant(a) - b; }
Real operator*(double a, Real b) { return b.constant(a) * b; }
Real operator/(double a, Real b) { return b.constant(a) / b; }
Real sqrt(Real a) { return a.apply<math::SqrtOp>(); }
Real max(Real a, Value b) { return a.apply<arith::MaximumFOp>(b); }
Real max(Real a, double b) { return max(a, a.constant(b)); }

Real pow(Real base, Value count) {
  ImplicitLocOpBuilder &builder = base.builder;
  return base.apply<math::FPowIOp>(
      arith::FPToUIOp::create(builder, builder.getI64Type(), count));
}

Real where(Real tested, arith::CmpFPredicate predicate, Value then,
           Value otherwise) {
  ImplicitLocOpBuilder &builder = tested.builder;
  Value zero = tested.constant(0);
  return tested.map({then, otherwise}, [&](ValueRange all) -> Value {
    Value holds = arith::CmpFOp::create(builder, predicate, all[0], zero);
    return arith::SelectOp::create(builder, holds, all[1], all[2]);
  });
}

Real aggregate(Aggregate kind, Real tensor, std::optional<Line> per) {
  ImplicitLocOpBuilder &builder = tensor.builder;
  return {builder,
          AggregateOp::create(builder, kind, tensor.value,
                              per ? LineAttr::get(builder.getContext(), *per)
                                  : nullptr)};
}

Real extent(ImplicitLocOpBuilder &builder, Dimension dimension) {
  return {builder, ExtentOp::create(builder, dimension)};
}

Real orthogonalize(Real tensor, const Orthogonalization &iteration) {
  ImplicitLocOpBuilder &builder = tensor.builder;
  auto op = OrthogonalizeOp::create(builder, tensor.value.getType(),
                                    tensor.value, ArrayRef<NamedAttribute>());
  op.setEpsAttr(builder.getF64FloatAttr(iteration.eps));
  op.setStepsAttr(
      builder.getI64IntegerAttr(std::ssize(iteration.coefficients)));
  SmallVector<Attribute> triples;
  for (const std::array<double, 3> &triple : iteration.coefficients)
    triples.push_back(builder.getF64ArrayAttr(triple));
  // The last one repeats by itself.
  while (triples.size() > 1 && triples.back() == triples.end()[-2])
    triples.pop_back();
  if (!triples.empty())
    op.setCoefficientsAttr(builder.getArrayAttr(triples));
  if (iteration.iterationType)
    op.setIterationTypeAttr(TypeAttr::get(iteration.iterationType));
  return {builder, op};
}

Real scaleOf(ImplicitLocOpBuilder &builder,
             const Orthogonalization &iteration) {
  Real outputs = extent(builder, Dimension::Rows);
  Real inputs = extent(builder, Dimension::Columns);
  if (iteration.inputMajor)
    std::swap(outputs.value, inputs.value);
  if (iteration.scale == Orthogonalization::Scale::MatchAdamW)
    return 0.2 * iteration.extraScale * sqrt(max(outputs, inputs));
  Real aspect = outputs / inputs;
  if (iteration.scale == Orthogonalization::Scale::Aspect)
    aspect.value = max(aspect, 1);
  return iteration.extraScale * sqrt(aspect);
}

} // namespace dtopt
