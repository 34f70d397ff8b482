#include "Lowering.h"

#include "dtopt/Transforms/Legalization.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {
namespace {

/// Each `lower` gives the op's result, if it has one.
struct StepLowering {
  const Model &model;
  const Plan &plan;
  RuntimeBuilder &builder;
  const DenseMap<Block *, Value> &bucketsInLoops;
  /// One tensor serves all the buckets that get a scalar in a block.
  using ScalarTensors = DenseMap<std::tuple<Block *, Value, Type>, Value>;
  ScalarTensors scalarTensors;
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

  Value wireTypeOf(Operation *op) {
    return builder.i64(dtypeWord(findWires(plan, op)->second.type));
  }

  Value indexOf(FlatSymbolRefAttr bucket) {
    Value inLoop = bucketsInLoops.lookup(builder.getBlock());
    return inLoop ? inLoop : builder.i64(plan.bucket(bucket).index);
  }

  Value lower(SelectDeviceOp) { return builder.call("select_device"); }

  Value lower(RankOp op) {
    Value group = builder.i64(model.findGroup(op.getGroupAttr())->index);
    Value position = builder.call("position", group, builder.getI64Type());
    return arith::IndexCastOp::create(builder, op.getType(), position);
  }

  Value lower(ReadOp op) {
    Value param = builder.i64(model.findParam(op.getParamAttr())->index);
    return builder.copyFrom(builder.call("param", param, builder.pointerType()),
                            cast<RankedTensorType>(op.getType()));
  }

  /// Adds in place, into the gradient's view of its bucket.
  Value lower(AccumulateOp op) {
    const ParamInfo &info = *model.findParam(op.getParamAttr());
    ParamOp param = info.op;
    RankedTensorType type =
        param.getTensorType().clone(param.getGradientType());
    Value view = builder.view(builder.call("gradient", builder.i64(info.index),
                                           builder.pointerType()),
                              memRefFor(type));
    Value before =
        bufferization::ToTensorOp::create(builder, type, view,
                                          /*restrict=*/true, /*writable=*/true);
    AffineMap identity = builder.getMultiDimIdentityMap(type.getRank());
    auto sum = linalg::GenericOp::create(
        builder, type, op.getGradient(), before, ArrayRef{identity, identity},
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

  Value lower(ReduceBucketOp op) {
    return builder.call(op->hasAttr(attr::kFused) ? "reduce_fused" : "reduce",
                        {indexOf(op.getBucketAttr()), wireTypeOf(op)});
  }
  Value lower(PublishBucketOp op) {
    return builder.call("publish",
                        {indexOf(op.getBucketAttr()), wireTypeOf(op)});
  }
  Value lower(ZeroBucketOp op) {
    return builder.call("zero", indexOf(op.getBucketAttr()));
  }

  Value lower(ScaleBucketOp op) {
    return builder.call("scale",
                        {indexOf(op.getBucketAttr()),
                         pointerTo(op.getFactor(), builder.getF64Type())});
  }

  Value lower(UpdateBucketOp op) {
    Value condition =
        op.getCondition()
            ? pointerTo(op.getCondition(), builder.getI1Type())
            : LLVM::ZeroOp::create(builder, builder.pointerType());
    Type type = plan.bucket(op.getBucketAttr()).computeType;
    return builder.call(op->hasAttr(attr::kFused) ? "update_fused" : "update",
                        {indexOf(op.getBucketAttr()),
                         pointerTo(op.getRate(), type), condition});
  }

  Value lower(ExpansionOp) { return nullptr; }

  Value lower(WaitBucketOp op) {
    if (op.getGradients())
      builder.call("wait_for_gradients", indexOf(op.getBucketAttr()));
    if (op.getParameters())
      builder.call("wait_for_params", indexOf(op.getBucketAttr()));
    return nullptr;
  }

  Value lower(AddSquaresOp op) {
    return builder.call("norm_add", {indexOf(op.getBucketAttr()),
                                     builder.i64(op.getOwnersAttr().getInt())});
  }

  Value lower(BucketNormOp op) {
    Value sum =
        builder.copyFrom(builder.call("norm_finish", {}, builder.pointerType()),
                         RankedTensorType::get({}, builder.getF64Type()));
    sum = tensor::ExtractOp::create(builder, sum, ValueRange());
    return builder.convertFloat(math::SqrtOp::create(builder, sum),
                                op.getType());
  }
};

} // namespace

void lowerStep(Lowering &lowering) {
  StepLowering step{lowering.model, lowering.plan, lowering.builder,
                    lowering.bucketsInLoops, StepLowering::ScalarTensors()};
  lowering.model.module->walk([&](Operation *any) {
    TypeSwitch<Operation *>(any)
        .Case<SelectDeviceOp, RankOp, ReadOp, AccumulateOp, ReduceBucketOp,
              PublishBucketOp, ZeroBucketOp, ScaleBucketOp, UpdateBucketOp,
              ExpansionOp, WaitBucketOp, AddSquaresOp, BucketNormOp>(
            [&](auto op) {
              step.builder.setInsertionPoint(op);
              step.builder.setLoc(op.getLoc());
              step.locate(op);
              if (Value result = step.lower(op))
                op->getResult(0).replaceAllUsesWith(result);
              op->erase();
            });
  });
}

} // namespace dtopt
