// What the step's kernels compute, on every target. A rule supplies its
// arithmetic; the factor, the conversions and the master copy are added here.

#include "StepKernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace dtopt {

static Value wideConstant(RuntimeBuilder &builder, double value) {
  return arith::ConstantOp::create(builder, builder.getF64FloatAttr(value));
}

static Value loadWide(RuntimeBuilder &builder, Value pointer,
                      size_t offset = 0) {
  return builder.loadField(pointer, offset, builder.getF64Type());
}

static size_t scalarOffset(size_t index) {
  return sizeof(dtopt_tally) + index * sizeof(double);
}

/// What gradients are multiplied by as they are read.
static Value buildFactor(Kernel &kernel, Type type) {
  RuntimeBuilder &builder = kernel.builder;
  Value noted = loadWide(builder, kernel.pointer(DTOPT_FIELD(factor)));
  Value scale = kernel.argument(DTOPT_FIELD(scale), builder.getF64Type());
  return builder.convertFloat(arith::MulFOp::create(builder, noted, scale),
                              type);
}

static Value multiply(Kernel &kernel, Value elements, Value scalar) {
  return arith::MulFOp::create(kernel.builder, elements, kernel.splat(scalar));
}

int64_t buildCountStep(Kernel &kernel, const Bucket &bucket) {
  RuntimeBuilder &builder = kernel.builder;
  UpdateRuleOpInterface rule = bucket.cohort->rule;
  SmallVector<Value> scalars;
  kernel.once([&] {
    Value tally = kernel.pointer(DTOPT_FIELD(tally));
    Value runs = builder.loadField(kernel.pointer(DTOPT_FIELD(condition)), 0,
                                   builder.getI1Type());
    Value no = builder.i64(0), yes = builder.i64(1);
    builder.storeField(tally, offsetof(dtopt_tally, is_skipped),
                       arith::SelectOp::create(builder, runs, no, yes));
    kernel.onlyIf(runs, [&] {
      Value step = loadWide(builder, tally, offsetof(dtopt_tally, step));
      step = arith::AddFOp::create(builder, step, wideConstant(builder, 1));
      Value lr = builder.loadField(kernel.pointer(DTOPT_FIELD(operand)), 0,
                                   bucket.computeType);
      auto keep = [&](size_t offset, Value value) {
        builder.storeField(tally, offset,
                           builder.convertFloat(value, builder.getF64Type()));
      };
      keep(offsetof(dtopt_tally, step), step);
      keep(offsetof(dtopt_tally, lr), lr);
      SmallVector<Value> settings(rule.getSettings().size());
      for (auto [index, setting] : llvm::enumerate(settings))
        setting = loadWide(builder, kernel.pointer(DTOPT_FIELD(settings)),
                           index * sizeof(double));
      scalars = rule.buildScalars(builder, lr, step, settings);
      for (auto [index, scalar] : llvm::enumerate(scalars))
        keep(scalarOffset(index), scalar);
    });
  });
  return std::ssize(scalars);
}

void buildNoteFactor(Kernel &kernel) {
  RuntimeBuilder &builder = kernel.builder;
  kernel.once([&] {
    Value before = loadWide(builder, kernel.pointer(DTOPT_FIELD(factor)));
    Value factor = loadWide(builder, kernel.pointer(DTOPT_FIELD(operand)));
    Value product = arith::MulFOp::create(builder, before, factor);
    builder.storeField(kernel.pointer(DTOPT_FIELD(tally)),
                       offsetof(dtopt_tally, factor), product);
  });
}

static void forEachElement(Kernel &kernel, function_ref<void()> body) {
  kernel.forEachSet([&](Value set) { kernel.forEachElement(set, body); });
}

/// The node's sum, rounded as if it had been stored. It zeroes all the terms.
static Value takeSum(Kernel &kernel, const Bucket &bucket,
                     Kernel::Array gradients) {
  RuntimeBuilder &builder = kernel.builder;
  Value sum = builder.convertFloat(
      kernel.takeFromNeighbours(gradients,
                                arithmeticTypeFor(bucket.gradientType)),
      bucket.gradientType);
  kernel.store(
      arith::ConstantOp::create(builder, builder.getZeroAttr(sum.getType())),
      gradients);
  return builder.convertFloat(sum, bucket.computeType);
}

void buildTakeGradients(Kernel &kernel, const Bucket &bucket) {
  Kernel::Array gradients =
      kernel.array(DTOPT_FIELD(gradient), bucket.gradientType);
  forEachElement(kernel, [&] {
    kernel.store(kernel.takeFromNeighbours(
                     gradients, arithmeticTypeFor(bucket.gradientType)),
                 gradients);
  });
}

void buildUpdate(Kernel &kernel, const Bucket &bucket, int64_t scalarCount,
                 Phase phase) {
  RuntimeBuilder &builder = kernel.builder;
  UpdateRuleOpInterface rule = bucket.cohort->rule;
  Type type = bucket.computeType;
  Value tally = kernel.pointer(DTOPT_FIELD(tally));
  SmallVector<Value> scalars;
  for (int64_t index = 0; index < scalarCount; ++index)
    scalars.push_back(builder.convertFloat(
        loadWide(builder, tally, scalarOffset(index)), type));

  Kernel::Array params = kernel.array(DTOPT_FIELD(param), bucket.paramType);
  Kernel::Array weights =
      bucket.hasMasterCopy ? kernel.array(DTOPT_FIELD(master), type) : params;
  Kernel::Array directions{}, gradients{};
  if (phase == Phase::Direction || phase == Phase::Apply)
    directions = kernel.array(DTOPT_FIELD(direction), type);
  Value factor;
  SmallVector<Kernel::Array> states;
  if (phase != Phase::Apply) {
    gradients = kernel.array(DTOPT_FIELD(gradient), bucket.gradientType);
    factor = buildFactor(kernel, type);
    Value stride =
        kernel.argument(DTOPT_FIELD(state_stride), builder.getIndexType());
    for (int64_t index = 0; index < bucket.stateCount; ++index)
      states.push_back(kernel.array(
          DTOPT_FIELD(state), type,
          builder.createOrFold<arith::MulIOp>(
              stride, arith::ConstantIndexOp::create(builder, index))));
  }

  auto updateElement = [&] {
    auto shared =
        llvm::map_to_vector(scalars, [&](Value s) { return kernel.splat(s); });
    Value gradient, direction;
    if (phase == Phase::Fused)
      gradient = multiply(kernel, takeSum(kernel, bucket, gradients), factor);
    else if (phase != Phase::Apply)
      gradient = multiply(kernel, kernel.load(gradients, type), factor);
    if (phase == Phase::Both &&
        kernel.updateByRoutine(bucket, gradient, weights, states)) {
      if (bucket.hasMasterCopy)
        kernel.store(kernel.load(weights, type), params);
      return;
    }
    Value weight = kernel.load(weights, type);
    if (phase == Phase::Apply) {
      direction = kernel.load(directions, type);
    } else {
      auto state = llvm::map_to_vector(
          states, [&](Kernel::Array s) { return kernel.load(s, type); });
      direction = rule.buildDirection(builder, shared, weight, gradient, state);
      for (auto [value, array] : llvm::zip(state, states))
        kernel.store(value, array);
    }
    if (phase == Phase::Direction) {
      kernel.store(direction, directions);
      return;
    }
    weight = rule.buildWeight(builder, shared, weight, direction);
    kernel.store(weight, weights);
    if (bucket.hasMasterCopy)
      kernel.store(weight, params);
    if (phase == Phase::Fused)
      kernel.storeAtNeighbours(weight, params);
  };
  Value isSkipped = builder.loadField(tally, offsetof(dtopt_tally, is_skipped),
                                      builder.getI64Type());
  kernel.onlyIf(arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                      isSkipped, builder.i64(0)),
                [&] { forEachElement(kernel, updateElement); });
}

static void buildSquareSum(Kernel &kernel, size_t field, Type type,
                           Value factor) {
  Kernel::Array values = kernel.array(field, type);
  kernel.forEachSet([&](Value set) { kernel.addSquares(set, values, factor); });
}

void buildGradientSquares(Kernel &kernel, const Bucket &bucket) {
  buildSquareSum(kernel, DTOPT_FIELD(gradient), bucket.gradientType,
                 buildFactor(kernel, kernel.builder.getF64Type()));
}

void buildMeasure(Kernel &kernel, const Bucket &bucket) {
  buildSquareSum(kernel, DTOPT_FIELD(direction), bucket.computeType,
                 wideConstant(kernel.builder, 1));
}

void buildScale(Kernel &kernel, const Bucket &bucket) {
  Type type = arithmeticTypeFor({bucket.gradientType, bucket.computeType});
  Kernel::Array gradients =
      kernel.array(DTOPT_FIELD(gradient), bucket.gradientType);
  Value factor = buildFactor(kernel, type);
  forEachElement(kernel, [&] {
    kernel.store(multiply(kernel, kernel.load(gradients, type), factor),
                 gradients);
  });
}

void buildLoadMaster(Kernel &kernel, const Bucket &bucket) {
  Kernel::Array params = kernel.array(DTOPT_FIELD(param), bucket.paramType);
  Kernel::Array master = kernel.array(DTOPT_FIELD(master), bucket.computeType);
  forEachElement(kernel, [&] {
    kernel.store(kernel.load(params, bucket.computeType), master);
  });
}

/// 1 / max(norm, eps), kept finite so that a zero matrix stays zero.
static Value buildInverseNorm(Kernel &kernel, Value set, FloatType type) {
  RuntimeBuilder &builder = kernel.builder;
  Type wide = builder.getF64Type();
  Value total = builder.advance(
      kernel.pointer(DTOPT_FIELD(totals)), wide,
      arith::IndexCastOp::create(builder, builder.getI64Type(), set));
  Value norm = math::SqrtOp::create(builder, loadWide(builder, total));
  double smallest = APFloat::getSmallestNormalized(type.getFloatSemantics())
                        .convertToDouble();
  for (Value floor : {kernel.argument(DTOPT_FIELD(eps), wide),
                      wideConstant(builder, smallest)})
    norm = arith::MaximumFOp::create(builder, norm, floor);
  return builder.convertFloat(
      arith::DivFOp::create(builder, wideConstant(builder, 1), norm), type);
}

/// Gathers each matrix from the directions, with a norm of 1.
void buildPack(Kernel &kernel, const Bucket &bucket) {
  FloatType type =
      arithmeticTypeFor({bucket.computeType, bucket.iterationType});
  Kernel::Array directions =
      kernel.array(DTOPT_FIELD(direction), bucket.computeType);
  Kernel::Array matrices =
      kernel.array(DTOPT_FIELD(matrix), bucket.iterationStorageType);
  kernel.forEachSet([&](Value set) {
    Value inverse = buildInverseNorm(kernel, set, type);
    kernel.forEachElement(set, [&] {
      Value element = multiply(kernel, kernel.load(directions, type), inverse);
      kernel.store(kernel.builder.convertFloat(element, bucket.iterationType),
                   matrices);
    });
  });
}

void buildUnpack(Kernel &kernel, const Bucket &bucket) {
  RuntimeBuilder &builder = kernel.builder;
  Type type = arithmeticTypeFor({bucket.computeType, bucket.iterationType});
  Kernel::Array directions =
      kernel.array(DTOPT_FIELD(direction), bucket.computeType);
  Kernel::Array matrices =
      kernel.array(DTOPT_FIELD(matrix), bucket.iterationStorageType);
  Value scale = builder.convertFloat(
      kernel.argument(DTOPT_FIELD(scale), builder.getF64Type()), type);
  forEachElement(kernel, [&] {
    kernel.store(multiply(kernel, kernel.load(matrices, type), scale),
                 directions);
  });
}

} // namespace dtopt
