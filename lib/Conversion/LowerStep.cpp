// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Replaces what a program does with ranks, parameters and buckets.

#include "Lowering.h"
#include "Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt {
namespace {

struct StepLowerer {
  const ModuleInfo &moduleInfo;
  const Plan &plan;
  RuntimeBuilder &builder;
  const DenseMap<Block *, Value> &bucketsInLoops;
  /// One tensor serves all the buckets that get a scalar in a block.
  using ScalarTensors = DenseMap<std::tuple<Block *, Value, Type>, Value>;
  ScalarTensors scalarTensors;
  /// By routine and verb.
  using Runners = DenseMap<std::pair<Attribute, int64_t>, func::FuncOp>;
  Runners runners;
  LocationAttr located = {};
  Operation *afterLocated = nullptr;

  /// The address in program memory of `scalar`, converted to `type`.
  Value pointerTo(Value scalar, Type type) {
    OpBuilder::InsertPoint user = builder.saveInsertionPoint();
    if (bucketsInLoops.contains(user.getBlock()))
      builder.setInsertionPoint(user.getBlock()->getParentOp()->getParentOp());
    Value &tensor = scalarTensors[{builder.getBlock(), scalar, type}];
    if (!tensor)
      tensor = builder.asTensor(builder.convertFloat(scalar, type));
    builder.restoreInsertionPoint(user);
    return builder.addressOf(bufferization::ToBufferOp::create(
        builder, MemRefType::get({}, type), tensor, /*read_only=*/true));
  }

  /// Tells the runtime where `op` is from, unless the op before it has.
  void locate(Operation *op) {
    bool isKnown = op == afterLocated && op->getLoc() == located;
    if (!isKnown && !isa<ReduceBucketOp, UpdateBucketOp, PublishBucketOp,
                         AddSquaresOp, BucketNormOp>(op))
      return;
    if (!isKnown)
      builder.call("place", builder.place());
    located = op->getLoc();
    afterLocated = op->getNextNode();
  }

  Value indexOf(FlatSymbolRefAttr bucket) {
    Value inLoop = bucketsInLoops.lookup(builder.getBlock());
    return inLoop ? inLoop : builder.i64(plan.bucket(bucket).index);
  }

  Value lower(SelectDeviceOp, SelectDeviceOp::Adaptor) {
    return builder.call("select_device");
  }

  Value lower(RankOp op, RankOp::Adaptor) {
    Value group = builder.i64(moduleInfo.findGroup(op.getGroupAttr())->index);
    Value position = builder.call("position", group, builder.getI64Type());
    return arith::IndexCastOp::create(builder, op.getType(), position);
  }

  Value lower(ReadOp op, ReadOp::Adaptor) {
    Value param = builder.i64(moduleInfo.findParam(op.getParamAttr())->index);
    return builder.copyFrom(builder.call("param", param, builder.pointerType()),
                            cast<RankedTensorType>(op.getType()));
  }

  /// Adds in place, into the gradient's view of its bucket.
  Value lower(AccumulateOp op, AccumulateOp::Adaptor in) {
    const ParamInfo &info = *moduleInfo.findParam(op.getParamAttr());
    ParamOp param = info.op;
    RankedTensorType type = RankedTensorType::get(
        info.sharding.shardAt(0).shape, param.getGradientType());
    Value view = builder.view(builder.call("gradient", builder.i64(info.index),
                                           builder.pointerType()),
                              memRefFor(type));
    Value before =
        bufferization::ToTensorOp::create(builder, type, view,
                                          /*restrict=*/true, /*writable=*/true);
    AffineMap identity = builder.getMultiDimIdentityMap(type.getRank());
    auto sum = linalg::GenericOp::create(
        builder, type, in.getGradient(), before, ArrayRef{identity, identity},
        SmallVector<utils::IteratorType>(type.getRank(),
                                         utils::IteratorType::parallel),
        [&](OpBuilder &body, Location, ValueRange elements) {
          OpBuilder::InsertPoint outside = builder.saveInsertionPoint();
          builder.setInsertionPointToStart(body.getBlock());
          Type wide = arithmeticTypeFor(elements.getTypes());
          Value added = builder.convertFloat(elements[0], wide);
          added = arith::AddFOp::create(
              builder, builder.convertFloat(elements[1], wide), added);
          linalg::YieldOp::create(
              builder, builder.convertFloat(added, type.getElementType()));
          builder.restoreInsertionPoint(outside);
        });
    bufferization::MaterializeInDestinationOp::create(
        builder, Type(), sum.getResult(0), view,
        /*restrict=*/false, /*writable=*/true);
    return builder.call("gradient_written", builder.i64(info.index));
  }

  Value lower(RescaleOp op, RescaleOp::Adaptor in) {
    Value param = builder.i64(moduleInfo.findParam(op.getParamAttr())->index);
    builder.copyTo(builder.call("factors", param, builder.pointerType()),
                   in.getFactors());
    return nullptr;
  }

  /// A function of a bucket's index, which runs a routine if the rank holds the
  /// bucket.
  func::FuncOp buildRunner(func::FuncOp routine, int64_t verb) {
    OpBuilder::InsertionGuard guard(builder);
    SmallVector<Type> types(routine.getArgumentTypes());
    types[0] = builder.getI64Type();
    auto runner = func::FuncOp::create(routine.getLoc(),
                                       ("run." + routine.getName()).str(),
                                       builder.getFunctionType(types, {}));
    runner.setPrivate();
    builder.addSymbol(runner);
    builder.setInsertionPointToStart(runner.addEntryBlock());
    builder.setInsertionPoint(func::ReturnOp::create(builder));
    Value what = builder.i64(verb);
    SmallVector<Value> arguments(runner.getArguments());
    arguments[0] =
        builder.call("enter", {arguments[0], what}, builder.pointerType());
    Value isHeld = LLVM::ICmpOp::create(
        builder, LLVM::ICmpPredicate::ne, arguments[0],
        LLVM::ZeroOp::create(builder, builder.pointerType()));
    builder.setInsertionPointToStart(
        scf::IfOp::create(builder, isHeld, /*withElseRegion=*/false)
            .thenBlock());
    func::CallOp::create(builder, routine, arguments);
    builder.call("leave", {arguments[0], what});
    return runner;
  }

  Value run(Operation *op, int64_t verb, ValueRange operands = {}) {
    locate(op);
    auto name = op->getAttrOfType<FlatSymbolRefAttr>(sched::kBy);
    func::FuncOp &runner = runners[{name, verb}];
    if (!runner)
      runner = buildRunner(
          cast<func::FuncOp>(builder.lookUpSymbol(name.getValue())), verb);
    auto bucket = op->getAttrOfType<FlatSymbolRefAttr>("bucket");
    SmallVector<Value> arguments = {bucket ? indexOf(bucket)
                                           : builder.i64(DTOPT_NONE)};
    llvm::append_range(arguments, operands);
    return builder.callSymbol(runner.getName(), arguments);
  }

  Value lower(ReduceBucketOp op, ReduceBucketOp::Adaptor) {
    return run(op, DTOPT_DO_SYNC);
  }
  Value lower(PublishBucketOp op, PublishBucketOp::Adaptor) {
    return run(op, DTOPT_DO_PUBLISH);
  }
  Value lower(ZeroBucketOp op, ZeroBucketOp::Adaptor) {
    return run(op, DTOPT_DO_ZERO);
  }
  Value lower(AddSquaresOp op, AddSquaresOp::Adaptor) {
    return run(op, DTOPT_DO_NORM);
  }
  Value lower(ScaleBucketOp op, ScaleBucketOp::Adaptor in) {
    return run(op, DTOPT_DO_SCALE,
               pointerTo(in.getFactor(), builder.getF64Type()));
  }

  Value lower(UpdateBucketOp op, UpdateBucketOp::Adaptor in) {
    SmallVector<Value> operands = {
        pointerTo(in.getRate(), plan.bucket(op.getBucketAttr()).computeType)};
    if (in.getCondition())
      operands.push_back(pointerTo(in.getCondition(), builder.getI1Type()));
    return run(op, DTOPT_DO_STEP, operands);
  }

  Value lower(ExpansionOp op, ExpansionOp::Adaptor) {
    locate(op);
    return nullptr;
  }

  Value lower(WaitBucketOp op, WaitBucketOp::Adaptor) {
    locate(op);
    if (op.getGradients())
      builder.call("wait_for_gradients", indexOf(op.getBucketAttr()));
    if (op.getParameters())
      builder.call("wait_for_params", indexOf(op.getBucketAttr()));
    return nullptr;
  }

  /// From program memory.
  Value readNumber(Value address) {
    return tensor::ExtractOp::create(
        builder,
        builder.copyFrom(address,
                         RankedTensorType::get({}, builder.getF64Type())),
        ValueRange());
  }

  Value lower(BucketNormOp op, BucketNormOp::Adaptor) {
    run(op, DTOPT_DO_NORM);
    Value sum = readNumber(builder.call("norm", {}, builder.pointerType()));
    return builder.convertFloat(math::SqrtOp::create(builder, sum),
                                op.getType());
  }

  Value lower(StepCountOp op, StepCountOp::Adaptor) {
    Value param = builder.i64(moduleInfo.findParam(op.getParamAttr())->index);
    return readNumber(builder.call("step_count", param, builder.pointerType()));
  }
};

} // namespace

LogicalResult lowerStep(Lowering &lowering) {
  ModuleOp module = lowering.moduleInfo.module;
  StepLowerer lowerer{lowering.moduleInfo,
                      lowering.plan,
                      lowering.builder,
                      lowering.bucketsInLoops,
                      StepLowerer::ScalarTensors(),
                      StepLowerer::Runners()};
  TypeConverter types;
  types.addConversion([](Type type) { return type; });
  RewritePatternSet patterns(module.getContext());
  addPatterns<SelectDeviceOp, RankOp, ReadOp, StepCountOp, AccumulateOp,
              RescaleOp, ReduceBucketOp, PublishBucketOp, ZeroBucketOp,
              ScaleBucketOp, UpdateBucketOp, ExpansionOp, WaitBucketOp,
              AddSquaresOp, BucketNormOp>(patterns, types, lowerer);
  ConversionTarget target(*module.getContext());
  target.addIllegalDialect<DtoptDialect, sched::DtschedDialect>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  SmallVector<Operation *> code;
  for (Operation &op : module)
    if (!isa_and_present<DtoptDialect, sched::DtschedDialect>(
            op.getDialect()) ||
        !isa<SymbolOpInterface, MeshOp>(op))
      code.push_back(&op);
  return applyFullConversion(
      code, target, std::move(patterns),
      {.foldingMode = DialectConversionFoldingMode::Never});
}

} // namespace dtopt
