// Generates the loops over a bucket's elements. A rule supplies the arithmetic;
// the factor, the conversions and the master copy are added here.

#include "Lowering.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace mlir;

#define FIELD(name) offsetof(dtopt_kernel_arguments, name)

namespace dtopt {
namespace {

/// LLVM splits this into as many registers as the processor needs.
constexpr int64_t kVectorWidth = 16;

/// One kernel under construction. Its loop body is built twice: on vectors, and
/// on scalars for the rest.
class Kernel {
public:
  Kernel(RuntimeBuilder &builder, const Twine &name)
      : builder(builder), function(builder.beginFunction(name)),
        count(builder.loadField(arguments(), FIELD(count),
                                builder.getI64Type())) {}

  Value pointer(size_t field) {
    return builder.loadField(arguments(), field, builder.pointerType());
  }
  Value array(Value start, Type element) {
    return builder.view(start, MemRefType::get({ShapedType::kDynamic}, element),
                        count);
  }
  Value array(size_t field, Type element) {
    return array(pointer(field), element);
  }
  Value scalar(size_t field, Type type) {
    return builder.convertFloat(
        builder.loadField(arguments(), field, builder.getF64Type()), type);
  }
  Value arguments() { return function.getArgument(0); }

  // Within a loop body.
  Value splat(Value value) {
    if (!isVector)
      return value;
    return vector::BroadcastOp::create(builder, vectorOf(value.getType()),
                                       value);
  }
  Value load(Value from, Type as) {
    Value value =
        isVector ? vector::LoadOp::create(builder, vectorOf(elementOf(from)),
                                          from, index)
                       .getResult()
                 : memref::LoadOp::create(builder, from, index).getResult();
    return builder.convertFloat(value, as);
  }
  void store(Value value, Value to) {
    value = builder.convertFloat(value, elementOf(to));
    if (isVector)
      vector::StoreOp::create(builder, value, to, index);
    else
      memref::StoreOp::create(builder, value, to, index);
  }

  void forEach(function_ref<void()> body) {
    sumOver({}, [&] {
      body();
      return Value();
    });
  }
  /// Adds what `body` gives for each element to `sum`, unless that is null.
  Value sumOver(Value sum, function_ref<Value()> body) {
    Value end =
        arith::IndexCastOp::create(builder, builder.getIndexType(), count);
    Value width = arith::ConstantIndexOp::create(builder, kVectorWidth);
    Value rest = arith::SubIOp::create(
        builder, end, arith::RemUIOp::create(builder, end, width));
    Value lanes;
    if (sum)
      lanes = arith::ConstantOp::create(
          builder, builder.getZeroAttr(vectorOf(sum.getType())));
    isVector = true;
    lanes = loop(arith::ConstantIndexOp::create(builder, 0), rest, width, lanes,
                 body);
    isVector = false;
    if (sum)
      sum = vector::ReductionOp::create(builder, vector::CombiningKind::ADD,
                                        lanes, sum);
    return loop(rest, end, arith::ConstantIndexOp::create(builder, 1), sum,
                body);
  }

  RuntimeBuilder &builder;
  func::FuncOp function;

private:
  static VectorType vectorOf(Type element) {
    return VectorType::get({kVectorWidth}, element);
  }
  static Type elementOf(Value array) {
    return cast<MemRefType>(array.getType()).getElementType();
  }

  Value loop(Value begin, Value end, Value step, Value sum,
             function_ref<Value()> body) {
    SmallVector<Value, 1> carried(sum ? 1 : 0, sum);
    auto op = scf::ForOp::create(builder, begin, end, step, carried);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(op.getBody());
    index = op.getInductionVar();
    Value term = body();
    if (!sum)
      return {};
    scf::YieldOp::create(
        builder, arith::AddFOp::create(builder, op.getRegionIterArg(0), term)
                     .getResult());
    return op.getResult(0);
  }

  Value count, index;
  bool isVector = false;
};

/// The halves of a rule that a kernel holds. See UpdateRuleOpInterface.
enum class Phase : uint8_t { Direction, Apply, Both };

void buildUpdate(Kernel &kernel, const Bucket &bucket, Phase phase) {
  RuntimeBuilder &builder = kernel.builder;
  UpdateRuleOpInterface rule = bucket.cohort->rule;
  Type type = bucket.computeType;
  SmallVector<Value> scalars =
      rule.buildScalars(builder, kernel.scalar(FIELD(lr), type),
                        kernel.scalar(FIELD(step), builder.getF64Type()));
  Value params = kernel.array(FIELD(param), bucket.paramType);
  Value weights =
      bucket.hasMasterCopy ? kernel.array(FIELD(master), type) : params;
  Value directions =
      phase == Phase::Both ? Value() : kernel.array(FIELD(direction), type);
  Value gradients, factor;
  SmallVector<Value> states;
  if (phase != Phase::Apply) {
    gradients = kernel.array(FIELD(gradient), bucket.gradientType);
    factor = kernel.scalar(FIELD(factor), type);
    Value stride = builder.loadField(kernel.arguments(), FIELD(state_stride),
                                     builder.getI64Type());
    Value state = kernel.pointer(FIELD(state));
    for (int64_t index = 0; index < bucket.stateCount; ++index) {
      state = index == 0 ? state : builder.advance(state, type, stride);
      states.push_back(kernel.array(state, type));
    }
  }

  kernel.forEach([&] {
    auto shared =
        llvm::map_to_vector(scalars, [&](Value s) { return kernel.splat(s); });
    Value weight = kernel.load(weights, type), direction;
    if (phase == Phase::Apply) {
      direction = kernel.load(directions, type);
    } else {
      Value gradient = kernel.load(gradients, type);
      gradient = arith::MulFOp::create(builder, gradient, kernel.splat(factor));
      auto state = llvm::map_to_vector(
          states, [&](Value s) { return kernel.load(s, type); });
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
  });
}

/// In f64, where the squares of finite f32 values cannot overflow.
void buildSquareSum(Kernel &kernel, const Bucket &bucket) {
  RuntimeBuilder &builder = kernel.builder;
  Type wide = builder.getF64Type();
  Value gradients = kernel.array(FIELD(gradient), bucket.gradientType);
  Value factor = kernel.scalar(FIELD(factor), wide);
  Value total =
      builder.view(kernel.pointer(FIELD(sum)), MemRefType::get({}, wide));
  Value sum =
      kernel.sumOver(memref::LoadOp::create(builder, total), [&]() -> Value {
        Value gradient = kernel.load(gradients, wide);
        gradient =
            arith::MulFOp::create(builder, gradient, kernel.splat(factor));
        return arith::MulFOp::create(builder, gradient, gradient);
      });
  memref::StoreOp::create(builder, sum, total);
}

void buildScale(Kernel &kernel, const Bucket &bucket) {
  Type type = arithmeticTypeFor({bucket.gradientType, bucket.computeType});
  Value gradients = kernel.array(FIELD(gradient), bucket.gradientType);
  Value factor = kernel.scalar(FIELD(factor), type);
  kernel.forEach([&] {
    Value gradient = kernel.load(gradients, type);
    kernel.store(
        arith::MulFOp::create(kernel.builder, gradient, kernel.splat(factor)),
        gradients);
  });
}

void buildLoadMaster(Kernel &kernel, const Bucket &bucket) {
  Value params = kernel.array(FIELD(param), bucket.paramType);
  Value master = kernel.array(FIELD(master), bucket.computeType);
  kernel.forEach(
      [&] { kernel.store(kernel.load(params, bucket.computeType), master); });
}

} // namespace

std::vector<dtopt_kernel_record> buildKernels(Lowering &lowering) {
  // A kernel is known by its name and, for an update, by its rule.
  std::map<std::pair<std::string, Operation *>, int64_t> built;
  std::vector<dtopt_kernel_record> records;
  for (const Bucket &bucket : lowering.plan.buckets) {
    dtopt_kernel_record &record = records.emplace_back(
        dtopt_kernel_record{DTOPT_NONE, DTOPT_NONE, DTOPT_NONE, DTOPT_NONE,
                            DTOPT_NONE, DTOPT_NONE});
    Operation *rule = bucket.cohort->rule;
    if (!rule)
      continue;
    auto get = [&](const Twine &name, Operation *owner, auto build,
                   auto... options) {
      auto [entry, isNew] = built.try_emplace({name.str(), owner});
      if (isNew) {
        lowering.builder.setLoc(rule->getLoc());
        Kernel kernel(lowering.builder, "dtopt." + name);
        build(kernel, bucket, options...);
        entry->second = lowering.define(kernel.function);
      }
      return entry->second;
    };
    std::string param = spell(bucket.paramType),
                gradient = spell(bucket.gradientType);
    auto getUpdate = [&](StringRef part, Phase phase) {
      return get(rule->getName().stripDialect() + "." + part + "." + param +
                     (bucket.hasMasterCopy ? ".master." : ".") + gradient,
                 rule, buildUpdate, phase);
    };
    if (bucket.cohort->orthogonalization) {
      record.direction = getUpdate("direction", Phase::Direction);
      record.apply = getUpdate("apply", Phase::Apply);
    } else {
      record.update = getUpdate("update", Phase::Both);
    }
    record.square_sum = get("square_sum." + gradient, nullptr, buildSquareSum);
    record.scale = get("scale." + gradient + "." + spell(bucket.computeType),
                       nullptr, buildScale);
    if (bucket.hasMasterCopy)
      record.load_master =
          get("load_master." + param, nullptr, buildLoadMaster);
  }
  return records;
}

} // namespace dtopt
