// Takes a scheduled module's collectives, waits and matrix products to calls of
// runtime.c. --dtopt-lower-to-runtime then lowers the rest.

#include "Frame.h"

#include "dtopt/Schedule/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;
namespace sched = dtopt::sched;

namespace frame {
namespace {

/// Buffers lose their shapes, so that one declaration serves all calls.
void replaceWithCall(ConversionPatternRewriter &rewriter, Operation *op,
                     StringRef name, SmallVector<Value> arguments) {
  for (Value &argument : arguments)
    if (auto type = dyn_cast<MemRefType>(argument.getType()))
      argument = memref::CastOp::create(
          rewriter, op->getLoc(),
          UnrankedMemRefType::get(type.getElementType(), {}), argument);
  // A future becomes the number that runtime.c gives.
  SmallVector<Type> results(op->getNumResults(), rewriter.getI64Type());
  auto module = op->getParentOfType<ModuleOp>();
  if (!module.lookupSymbol(name)) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointToEnd(module.getBody());
    auto type = rewriter.getFunctionType(ValueRange(arguments), results);
    func::FuncOp::create(rewriter, op->getLoc(), name, type).setPrivate();
  }
  rewriter.replaceOpWithNewOp<func::CallOp>(op, name, results, arguments);
}

/// A collective on `Element`s becomes a call with the same operands.
template <typename Op, typename Element>
struct LowerCollective : OpConversionPattern<Op> {
  LowerCollective(MLIRContext *context, StringRef callee)
      : OpConversionPattern<Op>(context), callee(callee) {}

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor in,
                  ConversionPatternRewriter &rewriter) const override {
    Type element =
        cast<MemRefType>(op->getOperand(0).getType()).getElementType();
    if (!isa<Element>(element))
      return rewriter.notifyMatchFailure(op, "has another type");
    if constexpr (requires { op.getWire(); })
      if (op.getWire() != element)
        return rewriter.notifyMatchFailure(op, "is sent as another type");
    if constexpr (requires { op.getCoOwners(); })
      if (op.getCoOwners())
        return rewriter.notifyMatchFailure(op, "sums in two groups");
    replaceWithCall(rewriter, op, callee, in.getOperands());
    return success();
  }

  StringRef callee;
};

/// dtopt's runtime cannot keep our futures, so `keep` waits too.
template <typename Op>
struct LowerWait : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor in,
                  ConversionPatternRewriter &rewriter) const override {
    replaceWithCall(rewriter, op, "frame_wait", {in.getFuture()});
    return success();
  }
};

struct LowerGemm : OpConversionPattern<sched::GemmOp> {
  using OpConversionPattern::OpConversionPattern;

  LogicalResult
  matchAndRewrite(sched::GemmOp op, OpAdaptor in,
                  ConversionPatternRewriter &rewriter) const override {
    MemRefType output = op.getOutput().getType();
    if (!output.getElementType().isF32() || op.getPrecision())
      return rewriter.notifyMatchFailure(op, "is not all in f32");
    SmallVector<Value> arguments = {
        in.getLeft(), in.getRight(),
        op.getAddend() ? in.getAddend() : in.getOutput(), in.getOutput()};
    for (int64_t number : std::initializer_list<int64_t>{
             output.getDimSize(2), output.getDimSize(3),
             op.getLeft().getType().getDimSize(op.getTransposeLeft() ? 2 : 3),
             op.getTransposeLeft(), op.getTransposeRight()})
      arguments.push_back(
          arith::ConstantIndexOp::create(rewriter, op.getLoc(), number));
    for (const APFloat &factor : {op.getAlpha(), op.getBeta()})
      arguments.push_back(arith::ConstantFloatOp::create(
          rewriter, op.getLoc(), rewriter.getF64Type(), factor));
    replaceWithCall(rewriter, op, "frame_gemm", arguments);
    return success();
  }
};

struct LowerSchedule : PassWrapper<LowerSchedule, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerSchedule)

  StringRef getArgument() const override { return "frame-lower-schedule"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, func::FuncDialect,
                    memref::MemRefDialect>();
  }

  void runOnOperation() override {
    using namespace sched;
    if (!getOperation()->hasAttr(kScheduled)) {
      getOperation().emitError("run --dtopt-pipeline=until=scheduled first");
      return signalPassFailure();
    }
    MLIRContext *context = &getContext();
    RewritePatternSet patterns(context);
    patterns
        .add<LowerCollective<ReduceScatterVOp, Float32Type>>(
            context, "frame_reduce_scatter")
        .add<LowerCollective<AllGatherVOp, Float32Type>>(context,
                                                         "frame_all_gather")
        .add<LowerCollective<AllToAllOp, Float32Type>>(context,
                                                       "frame_all_to_all")
        .add<LowerCollective<AllReduceOp, Float32Type>>(context,
                                                        "frame_all_reduce_f32")
        .add<LowerCollective<AllReduceOp, Float64Type>>(context,
                                                        "frame_all_reduce_f64")
        .add<LowerWait<WaitOp>, LowerWait<KeepOp>, LowerGemm>(context);

    // All futures must be ours, since all waits are.
    ConversionTarget target(*context);
    target.addIllegalOp<AsyncOp, WaitOp, KeepOp, GemmOp>();
    target.markUnknownOpDynamicallyLegal(
        [](Operation *op) { return !isa<CollectiveOpInterface>(op); });
    if (failed(
            applyFullConversion(getOperation(), target, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createLowerSchedulePass() {
  return std::make_unique<LowerSchedule>();
}

} // namespace frame
