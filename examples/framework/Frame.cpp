// The dialect, and all that dtopt needs to know of Lion.

#include "Frame.h"

#include "dtopt/Dialect/Real.h"

using namespace mlir;
using dtopt::Real;

#include "FrameDialect.cpp.inc"
#define GET_OP_CLASSES
#include "FrameOps.cpp.inc"

namespace frame {

void FrameDialect::initialize() { addOperations<LionOp, TrainOp, WeightOp>(); }

SmallVector<StringRef> LionOp::getStateNames() { return {"exp_avg"}; }

SmallVector<dtopt::Setting> LionOp::getSettings() {
  return {{"beta1", getBeta1().convertToDouble(), /*limit=*/1},
          {"beta2", getBeta2().convertToDouble(), /*limit=*/1},
          {"weight_decay", getWeightDecay().convertToDouble()}};
}

/// What buildScalars gives, in order.
enum Scalar : uint8_t { Rate, Decay, Beta1, Rest1, Beta2, Rest2 };

SmallVector<Value> LionOp::buildScalars(ImplicitLocOpBuilder &builder, Value lr,
                                        Value step, ValueRange settings) {
  Real beta1{builder, settings[0]}, beta2{builder, settings[1]},
      weightDecay{builder, settings[2]};
  Value decay = 1 - weightDecay.roundedTo(lr.getType()) * lr;
  return {lr, decay, beta1, 1 - beta1, beta2, 1 - beta2};
}

/// Zero and NaN stay as they are.
static Value sign(Real x) {
  auto where = [&](arith::CmpFPredicate predicate, double then, Value other) {
    Value holds = arith::CmpFOp::create(x.builder, predicate, x, x.constant(0));
    return arith::SelectOp::create(x.builder, holds, x.constant(then), other);
  };
  return where(arith::CmpFPredicate::OGT, 1,
               where(arith::CmpFPredicate::OLT, -1, x));
}

Value LionOp::buildDirection(ImplicitLocOpBuilder &builder, ValueRange scalars,
                             Value weight, Value gradient,
                             MutableArrayRef<Value> state) {
  Real m{builder, state[0]}, g{builder, gradient};
  state[0] = m * scalars[Beta2] + g * scalars[Rest2];
  return sign(m * scalars[Beta1] + g * scalars[Rest1]);
}

Value LionOp::buildWeight(ImplicitLocOpBuilder &builder, ValueRange scalars,
                          Value weight, Value direction) {
  return Real{builder, weight} * scalars[Decay] -
         Real{builder, direction} * scalars[Rate];
}

} // namespace frame
