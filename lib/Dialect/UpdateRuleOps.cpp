// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The built-in optimizers' state, settings and arithmetic. Each rule's scalars
// are the learning rate, the step count and its settings.

#include "dtopt/Dialect/Ops.h"
#include "dtopt/Dialect/Real.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace dtopt {
namespace {

using Predicate = arith::CmpFPredicate;

/// The first values, for a structured binding.
template <size_t Count>
auto first(ImplicitLocOpBuilder &builder, ValueRange values) {
  return [&]<size_t... Index>(std::index_sequence<Index...>) {
    return std::array{Real{builder, values[Index]}...};
  }(std::make_index_sequence<Count>());
}

Real blend(Value average, Real sample, Real beta) {
  Real kept = Real{beta.builder, average} * beta;
  return kept + sample * (1 - beta);
}

Real rootMeanSquare(Real tensor) {
  Real rows = extent(tensor.builder, Dimension::Rows);
  Real count = rows * extent(tensor.builder, Dimension::Columns);
  Real length = norm(tensor);
  return length / sqrt(count);
}

/// One stage gives all three sums, and the step's new norm follows from them.
Real stepOnSphere(Real w, Real direction, Real lr) {
  constexpr double kEps = 1e-12;
  Real radius = norm(w), length = norm(direction);
  Real along = aggregate(Aggregate::Sum, w * direction);
  Real size = lr * radius / (length + kEps), moved = size * length;
  Real square = radius * radius - 2 * size * along + moved * moved;
  Real shrink = radius / (sqrt(max(square, 0)) + kEps);
  return (w - direction * size) * shrink;
}

/// `decayed` where the options let the weight decay, and elsewhere `kept`.
template <typename Op>
Real whereDecaying(Op op, Real w, Value direction, Value decayed, Value kept) {
  if (op.getHyperball())
    return {w.builder, kept};
  return op.getCautious() ? where(w * direction, Predicate::OLT, kept, decayed)
                          : Real{w.builder, decayed};
}

/// For a rule whose decay is part of its direction.
template <typename Op>
Value descend(Op op, Real w, Value direction, Real lr) {
  Real d{w.builder, direction};
  return op.getHyperball() ? stepOnSphere(w, d, lr) : w - d * lr;
}

/// w·(1 - lr·decay) - stepSize·direction
template <typename Op>
Value decayAndDescend(Op op, Real w, Value direction, Real lr, Real decay,
                      Real stepSize) {
  if (op.getHyperball())
    return descend(op, w, direction, lr);
  Real decayed = whereDecaying(op, w, direction, w * (1 - decay * lr), w);
  return descend(op, decayed, direction, stepSize);
}

template <typename Op>
Real advanceMomentum(Op op, Value &m, Real g, Real momentum) {
  m = blend(m, g, momentum);
  return op.getNesterov() ? blend(m, g, momentum) : Real{g.builder, m};
}

} // namespace

// SGD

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

Value SgdOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                            Value weight, Value gradient,
                            MutableArrayRef<Value> state) {
  Real w{builder, weight};
  Real d =
      whereDecaying(*this, w, gradient, w * scalars[2] + gradient, gradient);
  if (state.empty())
    return d;
  auto [lr, t, decay, momentum, dampening] = first<5>(builder, scalars);
  Real sinceFirst = 1 - t;
  Real share = where(sinceFirst, Predicate::OEQ, t, 1 - dampening);
  Real kept = Real{builder, state[0]} * momentum;
  Real m = kept + d * share;
  state[0] = m;
  return getNesterov() ? m * momentum + d : m;
}

Value SgdOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                         Value weight, Value direction) {
  return descend(*this, {builder, weight}, direction, {builder, scalars[0]});
}

// AdamW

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

/// Without the first moment's bias correction. The settings start with the
/// betas and eps.
static Real advanceAdam(ValueRange scalars, Real g,
                        MutableArrayRef<Value> state) {
  auto [lr, t, beta1, beta2, eps] = first<5>(g.builder, scalars);
  Real m = blend(state[0], g, beta1), v = blend(state[1], g * g, beta2);
  state[0] = m;
  state[1] = v;
  if (state.size() > 2)
    state[2] = v.value = max(v, state[2]);
  Real correction = 1 / sqrt(1 - pow(beta2, t));
  return m / (sqrt(v) * correction + eps);
}

Value AdamWOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                              Value, Value gradient,
                              MutableArrayRef<Value> state) {
  return advanceAdam(scalars, {builder, gradient}, state);
}

Value AdamWOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                           Value weight, Value direction) {
  auto [lr, t, beta1, beta2, eps, decay] = first<6>(builder, scalars);
  return decayAndDescend(*this, {builder, weight}, direction, lr, decay,
                         lr / (1 - pow(beta1, t)));
}

// LAMB

SmallVector<StringRef> LambOp::getStateNames() {
  return {"exp_avg", "exp_avg_sq"};
}

SmallVector<Setting> LambOp::getSettings() {
  return {{"beta1", getBeta1(), 1},
          {"beta2", getBeta2(), 1},
          {"eps", getEps()},
          {"weight_decay", getWeightDecay()}};
}

Value LambOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value weight, Value gradient,
                             MutableArrayRef<Value> state) {
  auto [lr, t, beta1, beta2, eps, decay] = first<6>(builder, scalars);
  Real w{builder, weight}, correction = 1 / (1 - pow(beta1, t));
  Real adam = advanceAdam(scalars, {builder, gradient}, state) * correction;
  return whereDecaying(*this, w, adam, w * decay + adam, adam);
}

Value LambOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                          Value weight, Value direction) {
  Real w{builder, weight}, lr{builder, scalars[0]};
  if (getHyperball())
    return descend(*this, w, direction, lr);
  Real size = norm(w), length = norm({builder, direction});
  Real trusted = lr * size / length;
  return descend(*this, w, direction,
                 where(size.apply<arith::MinimumFOp>(length), Predicate::OEQ,
                       lr, trusted));
}

// Lion

SmallVector<StringRef> LionOp::getStateNames() { return {"exp_avg"}; }

SmallVector<Setting> LionOp::getSettings() {
  return {{"beta1", getBeta1(), 1},
          {"beta2", getBeta2(), 1},
          {"weight_decay", getWeightDecay()}};
}

Value LionOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value, Value gradient,
                             MutableArrayRef<Value> state) {
  auto [lr, t, beta1, beta2] = first<4>(builder, scalars);
  Real g{builder, gradient}, mixed = blend(state[0], g, beta1);
  state[0] = blend(state[0], g, beta2);
  // A NaN propagates, so that it does not silently freeze the weight.
  return where(mixed, Predicate::ONE,
               mixed.constant(1).apply<math::CopySignOp>(mixed), mixed);
}

Value LionOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                          Value weight, Value direction) {
  auto [lr, t, beta1, beta2, decay] = first<5>(builder, scalars);
  return decayAndDescend(*this, {builder, weight}, direction, lr, decay, lr);
}

// Adafactor

SmallVector<StringRef> AdafactorOp::getStateNames() {
  if (getFactored())
    return {"row_var", "col_var"};
  return {"variance"};
}

RuleShape AdafactorOp::getStateShape(StringRef name) {
  return {name == "col_var" ? Extent::One : Extent::Rows,
          name == "row_var" ? Extent::One : Extent::Columns};
}

SmallVector<Setting> AdafactorOp::getSettings() {
  return {{.name = "beta2_decay", .value = getBeta2Decay(), .isSigned = true},
          {"eps1", getEps1()},
          {"eps2", getEps2()},
          {"d", getD()},
          {"weight_decay", getWeightDecay()}};
}

Value AdafactorOp::buildDirection(ImplicitLocOpBuilder &builder,
                                  ValueRange scalars, Value, Value gradient,
                                  MutableArrayRef<Value> state) {
  auto [lr, t, beta2Decay, eps1] = first<4>(builder, scalars);
  Real g{builder, gradient}, square = g * g;
  Real beta = 1 - t.apply<math::PowFOp>(beta2Decay);
  Value variance;
  if (getFactored()) {
    Real rows =
        blend(state[0], aggregate(Aggregate::Mean, square, Line::Row), beta);
    Real columns =
        blend(state[1], aggregate(Aggregate::Mean, square, Line::Column), beta);
    state[0] = rows;
    state[1] = columns;
    variance = rows / max(aggregate(Aggregate::Mean, rows), eps1) * columns;
  } else {
    variance = state[0] = blend(state[0], square, beta);
  }
  return g / sqrt(max({builder, variance}, eps1 * eps1));
}

Value AdafactorOp::buildWeight(ImplicitLocOpBuilder &builder,
                               ValueRange scalars, Value weight,
                               Value direction) {
  auto [lr, t, beta2Decay, eps1, eps2, d, decay] = first<7>(builder, scalars);
  Real w{builder, weight};
  Real relative = lr.apply<arith::MinimumFOp>(1 / sqrt(t));
  Real size = max(rootMeanSquare(w), eps2) * relative;
  Real clipped = size / max(rootMeanSquare({builder, direction}) / d, 1);
  return decayAndDescend(*this, w, direction, lr, decay, clipped);
}

// Muon

SmallVector<StringRef> MuonOp::getStateNames() { return {"momentum_buffer"}; }

SmallVector<Setting> MuonOp::getSettings() {
  return {{"momentum", getMomentum(), 1}, {"weight_decay", getWeightDecay()}};
}

Value MuonOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value, Value gradient,
                             MutableArrayRef<Value> state) {
  auto [lr, t, momentum] = first<3>(builder, scalars);
  return advanceMomentum(*this, state[0], {builder, gradient}, momentum);
}

Value MuonOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                          Value weight, Value direction) {
  auto [lr, t, momentum, decay] = first<4>(builder, scalars);
  return decayAndDescend(*this, {builder, weight}, direction, lr, decay, lr);
}

// NorMuon

SmallVector<StringRef> NorMuonOp::getStateNames() {
  return {"momentum_buffer", "neuron_variance"};
}

RuleShape NorMuonOp::getStateShape(StringRef name) {
  if (name == "momentum_buffer")
    return RuleShape::weight();
  return getInputMajor() ? RuleShape{Extent::One, Extent::Columns}
                         : RuleShape{Extent::Rows, Extent::One};
}

SmallVector<Setting> NorMuonOp::getSettings() {
  return {{"momentum", getMomentum(), 1},
          {"weight_decay", getWeightDecay()},
          {"beta2", getBeta2(), 1}};
}

Value NorMuonOp::buildDirection(ImplicitLocOpBuilder &builder,
                                ValueRange scalars, Value, Value gradient,
                                MutableArrayRef<Value> state) {
  constexpr double kEps = 1e-8;
  auto [lr, t, momentum, decay, beta2] = first<5>(builder, scalars);
  Orthogonalization iteration = getIteration();
  Real x = orthogonalize(
      advanceMomentum(*this, state[0], {builder, gradient}, momentum),
      iteration);
  // Both norms follow from these means, so X is summed over only once.
  Real means = aggregate(Aggregate::Mean, x * x,
                         getInputMajor() ? Line::Column : Line::Row);
  Real v = blend(state[1], means, beta2), gain = 1 / (sqrt(v) + kEps);
  state[1] = v;
  Real inputs =
      extent(builder, getInputMajor() ? Dimension::Rows : Dimension::Columns);
  Real before = sqrt(aggregate(Aggregate::Sum, means) * inputs);
  Real after = sqrt(aggregate(Aggregate::Sum, means * gain * gain) * inputs);
  Real scale = scaleOf(builder, iteration);
  return x * (gain * (scale * before / max(after, kEps)));
}

Value NorMuonOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value weight, Value direction) {
  auto [lr, t, momentum, decay] = first<4>(builder, scalars);
  return decayAndDescend(*this, {builder, weight}, direction, lr, decay, lr);
}

} // namespace dtopt
