// The optimizers: their attributes' ranges, and their arithmetic.

#include "Verification.h"
#include "dtopt/Dialect/Real.h"
#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace mlir;

namespace dtopt {
namespace {

/// beta·average + rest·sample, where `weights` has beta and then the rest.
Real blend(ValueRange weights, Real average, Real sample) {
  Real kept = average * weights[0];
  return kept + sample * weights[1];
}

/// 1 - lr·weightDecay
Real decayFactor(Real weightDecay, Value lr) {
  return 1 - weightDecay.roundedTo(lr.getType()) * lr;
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
                               .nonNegative("dampening")
                               .nonNegative("weight_decay")
                               .flag("nesterov")
                               .result()));
}

SmallVector<StringRef> SgdOp::getStateNames() {
  if (getMomentum() == 0)
    return {};
  return {"momentum_buffer"};
}

SmallVector<Setting> SgdOp::getSettings() {
  if (getMomentum() == 0)
    return {{"weight_decay", getWeightDecay()}};
  return {{"weight_decay", getWeightDecay()},
          {"momentum", getMomentum()},
          {"dampening", getDampening()}};
}

SmallVector<Value> SgdOp::buildScalars(ImplicitLocOpBuilder &builder, Value lr,
                                       Value step, ValueRange settings) {
  if (getMomentum() == 0)
    return {lr, settings[0]};
  Real t{builder, step}, dampening{builder, settings[2]};
  Value isFirst = arith::CmpFOp::create(builder, arith::CmpFPredicate::OEQ, t,
                                        t.constant(1));
  Value undamped = 1 - dampening;
  return {lr, settings[0], settings[1],
          arith::SelectOp::create(builder, isFirst, t, undamped)};
}

Value SgdOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                            Value weight, Value gradient,
                            MutableArrayRef<Value> state) {
  Real d = Real{builder, weight} * scalars[1] + gradient;
  if (state.empty())
    return d;
  Real m = blend(scalars.drop_front(2), {builder, state[0]}, d);
  state[0] = m;
  return getNesterov() ? m * scalars[2] + d : m;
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
                               .flag("amsgrad")
                               .nonNegative("eps")
                               .nonNegative("weight_decay")
                               .result()));
}

SmallVector<StringRef> AdamWOp::getStateNames() {
  if (getAmsgrad())
    return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  return {"exp_avg", "exp_avg_sq"};
}

SmallVector<Setting> AdamWOp::getSettings() {
  return {{"beta1", getBeta1(), 1},
          {"beta2", getBeta2(), 1},
          {"eps", getEps()},
          {"weight_decay", getWeightDecay()}};
}

SmallVector<Value> AdamWOp::buildScalars(ImplicitLocOpBuilder &builder,
                                         Value lr, Value step,
                                         ValueRange settings) {
  Real rate{builder, lr}, beta1{builder, settings[0]},
      beta2{builder, settings[1]};
  return {decayFactor({builder, settings[3]}, lr),
          rate / (1 - pow(beta1, step)).roundedTo(lr.getType()),
          1 / sqrt(1 - pow(beta2, step)),
          settings[2],
          beta1,
          1 - beta1,
          beta2,
          1 - beta2};
}

Value AdamWOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                              Value, Value gradient,
                              MutableArrayRef<Value> state) {
  Real g{builder, gradient};
  Real m = blend(scalars.drop_front(4), {builder, state[0]}, g);
  Real v = blend(scalars.drop_front(6), {builder, state[1]}, g * g);
  state[0] = m;
  state[1] = v;
  if (getAmsgrad())
    state[2] = v.value = v.apply<arith::MaximumFOp>(state[2]);
  return m / (sqrt(v) * scalars[2] + scalars[3]);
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

SmallVector<Setting> MuonOp::getSettings() {
  return {{"momentum", getMomentum(), 1}, {"weight_decay", getWeightDecay()}};
}

SmallVector<Value> MuonOp::buildScalars(ImplicitLocOpBuilder &builder, Value lr,
                                        Value, ValueRange settings) {
  Real momentum{builder, settings[0]};
  return {decayFactor({builder, settings[1]}, lr), lr, momentum, 1 - momentum};
}

Value MuonOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value, Value gradient,
                             MutableArrayRef<Value> state) {
  Real g{builder, gradient};
  Real m = blend(scalars.drop_front(2), {builder, state[0]}, g);
  state[0] = m;
  return getNesterov() ? blend(scalars.drop_front(2), m, g) : m;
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
