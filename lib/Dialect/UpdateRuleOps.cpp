// The optimizers: their attributes' ranges, and their arithmetic.

#include "Verification.h"
#include "dtopt/Support/Limits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace mlir;

namespace dtopt {
namespace {

/// A float or vector value whose operators build IR, so that the rules below
/// read like their formulas. Plain numbers are folded in f64 and rounded once,
/// which keeps the digits of 1 - beta.
struct Real {
  ImplicitLocOpBuilder &builder;
  Value value;

  operator Value() const { return value; } // NOLINT(*-explicit-*)

  Real constant(double number) const {
    Type type = value.getType();
    TypedAttr attribute =
        builder.getFloatAttr(getElementTypeOrSelf(type), number);
    if (auto vector = dyn_cast<VectorType>(type))
      attribute = SplatElementsAttr::get(vector, attribute);
    return {builder, arith::ConstantOp::create(builder, attribute)};
  }
  template <typename Op, typename... Operands>
  Real apply(Operands... operands) const {
    return {builder, Op::create(builder, value, Value(operands)...)};
  }
  Real roundedTo(Type type) const {
    if (type == value.getType())
      return *this;
    return {builder, arith::TruncFOp::create(builder, type, value)};
  }
};

Real operator+(Real a, Value b) { return a.apply<arith::AddFOp>(b); }
Real operator-(Real a, Value b) { return a.apply<arith::SubFOp>(b); }
Real operator*(Real a, Value b) { return a.apply<arith::MulFOp>(b); }
Real operator/(Real a, Value b) { return a.apply<arith::DivFOp>(b); }
Real operator+(Real a, double b) { return a + a.constant(b); }
Real operator-(double a, Real b) { return b.constant(a) - b; }
Real operator*(double a, Real b) { return b.constant(a) * b; }
Real operator/(double a, Real b) { return b.constant(a) / b; }
Real sqrt(Real a) { return a.apply<math::SqrtOp>(); }

/// For a `base` below 1 and a whole `count`: one constant factor for each bit
/// of the count, so that no target needs a math library.
Real pow(double base, Real count) {
  // Less than this does not show in 1 - base^count.
  constexpr double kNegligible = 0x1p-60;
  ImplicitLocOpBuilder &builder = count.builder;
  Value bits = arith::FPToUIOp::create(builder, builder.getI64Type(), count);
  auto hasAnyOf = [&](int64_t mask) -> Value {
    Value masked = arith::AndIOp::create(
        builder, bits, arith::ConstantIntOp::create(builder, mask, 64));
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, masked,
                                 arith::ConstantIntOp::create(builder, 0, 64));
  };
  Real power = count.constant(1);
  int64_t bit = 1;
  for (; std::pow(base, bit) >= kNegligible; bit *= 2) {
    Value times = std::pow(base, bit) * power;
    power.value = arith::SelectOp::create(builder, hasAnyOf(bit), times, power);
  }
  Value none = count.constant(0);
  return {builder,
          arith::SelectOp::create(builder, hasAnyOf(-bit), none, power)};
}

/// beta·average + (1 - beta)·sample
Real blend(double beta, Real average, Real sample) {
  Real kept = beta * average;
  return kept + (1 - beta) * sample;
}

/// w·decay - stepSize·direction, for rules whose scalars start with those two.
Value decayAndDescend(ImplicitLocOpBuilder &builder, ValueRange scalars,
                      Value weight, Value direction) {
  Real decayed = Real{builder, weight} * scalars[0];
  return decayed - Real{builder, direction} * scalars[1];
}

using Triple = std::array<double, 3>;

/// The triples that `attribute` names or lists; none if it is malformed.
SmallVector<Triple> coefficientsOf(Attribute attribute) {
  if (auto list = dyn_cast_if_present<ArrayAttr>(attribute)) {
    SmallVector<Triple> triples;
    for (Attribute item : list) {
      auto numbers = dyn_cast<ArrayAttr>(item);
      if (!numbers || numbers.size() != 3)
        return {};
      for (auto [slot, number] : llvm::zip(triples.emplace_back(), numbers)) {
        slot = numberOf(number).value_or(NAN);
        if (!std::isfinite(slot))
          return {};
      }
    }
    return triples;
  }
  StringRef name = attribute ? valueOr<StringRef>(attribute, "") : "simple";
  if (name == "simple")
    return {{3.4445, -4.7750, 2.0315}};
  if (name == "quintic")
    return {{4.0848, -6.8946, 2.9270},
            {3.9505, -6.3029, 2.6377},
            {3.7418, -5.5913, 2.3037},
            {2.8769, -3.1427, 1.2046},
            {2.8366, -3.0525, 1.2012}};
  if (name == "polar_express")
    return {{8.2051, -22.9019, 16.4607}, {4.0664, -2.8612, 0.5184},
            {3.9096, -2.8234, 0.5250},   {3.2856, -2.4153, 0.4853},
            {2.2779, -1.6198, 0.3985},   {1.8726, -1.2307, 0.3585},
            {1.8564, -1.2132, 0.3568},   {1.8750, -1.2500, 0.3750}};
  return {};
}

} // namespace

LogicalResult SgdOp::verify() {
  return success(succeeded(verifyDeclaration(*this)) &&
                 succeeded(AttributeChecker(*this)
                               .nonNegative("momentum")
                               .nonNegative("weight_decay")
                               .flag("nesterov")
                               .result()));
}

SmallVector<StringRef> SgdOp::getStateNames() {
  if (getMomentum() == 0)
    return {};
  return {"momentum_buffer"};
}

SmallVector<Value> SgdOp::buildScalars(ImplicitLocOpBuilder &, Value lr,
                                       Value) {
  return {lr};
}

Value SgdOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange,
                            Value weight, Value gradient,
                            MutableArrayRef<Value> state) {
  Real d{builder, gradient};
  if (getWeightDecay() != 0)
    d.value = d + getWeightDecay() * Real{builder, weight};
  if (state.empty())
    return d;
  Real m = getMomentum() * Real{builder, state[0]} + d;
  state[0] = m;
  return getNesterov() ? d + getMomentum() * m : m;
}

Value SgdOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                         Value weight, Value direction) {
  return Real{builder, weight} - Real{builder, direction} * scalars[0];
}

LogicalResult AdamWOp::verify() {
  return success(succeeded(verifyDeclaration(*this)) &&
                 succeeded(AttributeChecker(*this)
                               .fraction("beta1")
                               .fraction("beta2")
                               .nonNegative("eps")
                               .nonNegative("weight_decay")
                               .result()));
}

SmallVector<StringRef> AdamWOp::getStateNames() {
  return {"exp_avg", "exp_avg_sq"};
}

SmallVector<Value> AdamWOp::buildScalars(ImplicitLocOpBuilder &builder,
                                         Value lr, Value step) {
  Real rate{builder, lr}, t{builder, step};
  return {1 - getWeightDecay() * rate,
          rate / (1 - pow(getBeta1(), t)).roundedTo(lr.getType()),
          (1 / sqrt(1 - pow(getBeta2(), t))).roundedTo(lr.getType())};
}

Value AdamWOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                              Value, Value gradient,
                              MutableArrayRef<Value> state) {
  Real g{builder, gradient};
  Real m = blend(getBeta1(), {builder, state[0]}, g);
  Real v = blend(getBeta2(), {builder, state[1]}, g * g);
  state[0] = m;
  state[1] = v;
  return m / (sqrt(v) * scalars[2] + getEps());
}

Value AdamWOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                           Value weight, Value direction) {
  return decayAndDescend(builder, scalars, weight, direction);
}

LogicalResult MuonOp::verify() {
  return success(
      succeeded(verifyDeclaration(*this)) &&
      succeeded(
          AttributeChecker(*this)
              .fraction("momentum")
              .flag("nesterov")
              .nonNegative("weight_decay")
              .nonNegative("eps")
              .integer("steps", 0, kMaxNewtonSchulzSteps)
              .check(
                  "coefficients",
                  "\"simple\", \"quintic\", \"polar_express\" or a list "
                  "of [a, b, c]",
                  [](Attribute list) { return !coefficientsOf(list).empty(); })
              .oneOf("scale", {"aspect", "spectral", "match_adamw"})
              .nonNegative("extra_scale")
              .flag("input_major")
              .floatType("iteration_type")
              .result()));
}

SmallVector<StringRef> MuonOp::getStateNames() { return {"momentum_buffer"}; }

SmallVector<Value> MuonOp::buildScalars(ImplicitLocOpBuilder &builder, Value lr,
                                        Value) {
  return {1 - getWeightDecay() * Real{builder, lr}, lr};
}

Value MuonOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange, Value,
                             Value gradient, MutableArrayRef<Value> state) {
  Real g{builder, gradient};
  Real m = blend(getMomentum(), {builder, state[0]}, g);
  state[0] = m;
  return getNesterov() ? blend(getMomentum(), m, g) : m;
}

Value MuonOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                          Value weight, Value direction) {
  return decayAndDescend(builder, scalars, weight, direction);
}

std::optional<Orthogonalization> MuonOp::getOrthogonalization() {
  using Scale = Orthogonalization::Scale;
  SmallVector<Triple> triples = coefficientsOf(getCoefficients());
  triples.resize(getSteps(), Triple(triples.back()));
  TypeAttr type = getIterationType();
  return Orthogonalization{.coefficients = std::move(triples),
                           .eps = getEps(),
                           .scale = llvm::StringSwitch<Scale>(getScale())
                                        .Case("spectral", Scale::Spectral)
                                        .Case("match_adamw", Scale::MatchAdamW)
                                        .Default(Scale::Aspect),
                           .extraScale = getExtraScale(),
                           .inputMajor = getInputMajor(),
                           .iterationType = type ? type.getValue() : Type()};
}

} // namespace dtopt
