// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-decompose-foreign-ops pass: rewrites or refuses the ops that
// upstream MLIR lowers wrongly or not at all.

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_DECOMPOSEFOREIGNOPSPASS
#include "dtopt/Pipelines/Passes.h.inc"

/// For a gather or scatter: where the element at `position` among the slices
/// lies in the whole tensor.
static SmallVector<Value> locate(OpBuilder &builder, Location loc,
                                 ValueRange position,
                                 TypedValue<RankedTensorType> indices,
                                 ArrayRef<int64_t> indexedDims,
                                 int64_t wholeRank) {
  int64_t batchRank = indices.getType().getRank() - 1;
  ValueRange within = position.drop_front(batchRank);
  bool keepsUnitDims = std::ssize(within) == wholeRank;
  SmallVector<Value> coordinates;
  for (int64_t dim = 0, next = 0; dim < wholeRank; ++dim) {
    const int64_t *indexed = llvm::find(indexedDims, dim);
    if (indexed == indexedDims.end()) {
      coordinates.push_back(within[keepsUnitDims ? dim : next++]);
      continue;
    }
    SmallVector<Value> at = position.take_front(batchRank);
    at.push_back(arith::ConstantIndexOp::create(builder, loc,
                                                indexed - indexedDims.begin()));
    Value index = tensor::ExtractOp::create(builder, loc, indices, at);
    if (!index.getType().isIndex())
      index = arith::IndexCastOp::create(builder, loc, builder.getIndexType(),
                                         index);
    coordinates.push_back(index);
  }
  return coordinates;
}

static LogicalResult expandGather(RewriterBase &rewriter, tensor::GatherOp op) {
  if (!op.getResultType().hasStaticShape())
    return failure();
  rewriter.replaceOpWithNewOp<tensor::GenerateOp>(
      op, op.getResultType(), ValueRange(),
      [&](OpBuilder &builder, Location loc, ValueRange position) {
        SmallVector<Value> at =
            locate(builder, loc, position, op.getIndices(), op.getGatherDims(),
                   op.getSourceType().getRank());
        tensor::YieldOp::create(
            builder, loc,
            tensor::ExtractOp::create(builder, loc, op.getSource(), at));
      });
  return success();
}

static LogicalResult expandScatter(RewriterBase &rewriter,
                                   tensor::ScatterOp op) {
  SmallVector<Value> zeros, sizes, ones;
  for (int64_t dim = 0; dim < op.getSourceType().getRank(); ++dim) {
    zeros.push_back(arith::ConstantIndexOp::create(rewriter, op.getLoc(), 0));
    ones.push_back(arith::ConstantIndexOp::create(rewriter, op.getLoc(), 1));
    sizes.push_back(
        rewriter.createOrFold<tensor::DimOp>(op.getLoc(), op.getSource(), dim));
  }
  scf::LoopNest nest = scf::buildLoopNest(
      rewriter, op.getLoc(), zeros, sizes, ones, op.getDest(),
      [&](OpBuilder &builder, Location loc, ValueRange position,
          ValueRange whole) -> scf::ValueVector {
        SmallVector<Value> at =
            locate(builder, loc, position, op.getIndices(), op.getScatterDims(),
                   op.getDestType().getRank());
        Value element =
            tensor::ExtractOp::create(builder, loc, op.getSource(), position);
        return {
            tensor::InsertOp::create(builder, loc, element, whole.front(), at)};
      });
  rewriter.replaceOp(op, nest.results);
  return success();
}

/// Whether the magnitude of the op's operand lies from `low` up to `high`.
static LogicalResult expandRangeTest(RewriterBase &rewriter, Operation *op,
                                     const APFloat &low, const APFloat &high) {
  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  Value size = math::AbsFOp::create(builder, op->getOperand(0));
  auto shaped = dyn_cast<ShapedType>(size.getType());
  if (shaped && !shaped.hasStaticShape())
    return failure();
  auto compare = [&](arith::CmpFPredicate how, const APFloat &bound) -> Value {
    return arith::CmpFOp::create(
        builder, how, size,
        createScalarOrSplatConstant(builder, op->getLoc(), size.getType(),
                                    bound));
  };
  Value isAbove = compare(arith::CmpFPredicate::OGE, low);
  rewriter.replaceOpWithNewOp<arith::AndIOp>(
      op, isAbove, compare(arith::CmpFPredicate::OLE, high));
  return success();
}

static const llvm::fltSemantics &semanticsOf(Value value) {
  return cast<FloatType>(getElementTypeOrSelf(value)).getFloatSemantics();
}

/// With static shapes, nothing needs to read the shape operand.
static LogicalResult expandReshape(RewriterBase &rewriter,
                                   tensor::ReshapeOp op) {
  auto from = cast<TensorType>(op.getSource().getType()),
       to = op.getResultType();
  if (!from.hasStaticShape() || !to.hasStaticShape() || from.getRank() == 0 ||
      to.getRank() == 0)
    return success();
  auto allOf = [](TensorType type) {
    return SmallVector<ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  Value flat = rewriter.createOrFold<tensor::CollapseShapeOp>(
      op.getLoc(), op.getSource(), allOf(from));
  rewriter.replaceOp(op, rewriter.createOrFold<tensor::ExpandShapeOp>(
                             op.getLoc(), to, flat, allOf(to)));
  return success();
}

/// As data, each of its elements would be in the compiler's memory and in the
/// library.
static LogicalResult fillIfLarge(RewriterBase &rewriter, arith::ConstantOp op) {
  constexpr int64_t kMaxStoredElements = int64_t{1} << 16;
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!splat || !type || type.getNumElements() <= kMaxStoredElements ||
      !type.getElementType().isSignlessIntOrIndexOrFloat())
    return success();
  Value element = arith::ConstantOp::create(rewriter, op.getLoc(),
                                            splat.getSplatValue<TypedAttr>());
  Value empty =
      tensor::EmptyOp::create(rewriter, op.getLoc(), type, ValueRange());
  rewriter.replaceOpWithNewOp<linalg::FillOp>(op, element, empty);
  return success();
}

/// Upstream's lowering compares only the low 32 bits of the selector. So all
/// large values become one, except those with a case, which get the next ones.
static LogicalResult narrowSwitch(RewriterBase &rewriter,
                                  scf::IndexSwitchOp op) {
  constexpr int64_t kLarge = int64_t{1} << 30;
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder, value);
  };
  Value narrow = arith::MinUIOp::create(builder, op.getArg(), constant(kLarge));
  SmallVector<int64_t> cases(op.getCases());
  for (int64_t next = kLarge; int64_t &value : cases)
    if (value < 0 || value >= kLarge) {
      Value matches =
          arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, op.getArg(),
                                constant(std::exchange(value, ++next)));
      narrow =
          arith::SelectOp::create(builder, matches, constant(next), narrow);
    }
  op.getArgMutable().assign(narrow);
  op.setCases(cases);
  return success();
}

static LogicalResult decompose(Operation *any) {
  IRRewriter rewriter(any);
  return TypeSwitch<Operation *, LogicalResult>(any)
      .Case([&](arith::ConstantOp op) { return fillIfLarge(rewriter, op); })
      .Case([&](linalg::PackOp op) { return linalg::lowerPack(rewriter, op); })
      .Case([&](linalg::UnPackOp op) {
        return linalg::lowerUnPack(rewriter, op);
      })
      .Case([&](linalg::SoftmaxOp op) -> LogicalResult {
        if (!op.hasPureTensorSemantics())
          return failure();
        FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
        if (succeeded(results))
          rewriter.replaceOp(op, *results);
        return results;
      })
      .Case([&](tensor::GatherOp op) { return expandGather(rewriter, op); })
      .Case([&](tensor::ScatterOp op) { return expandScatter(rewriter, op); })
      .Case([&](tensor::ReshapeOp op) { return expandReshape(rewriter, op); })
      .Case([&](scf::IndexSwitchOp op) { return narrowSwitch(rewriter, op); })
      .Case([&](math::IsInfOp op) {
        APFloat infinity = APFloat::getInf(semanticsOf(op.getOperand()));
        return expandRangeTest(rewriter, op, infinity, infinity);
      })
      .Case([&](math::IsNormalOp op) {
        const llvm::fltSemantics &format = semanticsOf(op.getOperand());
        return expandRangeTest(rewriter, op,
                               APFloat::getSmallestNormalized(format),
                               APFloat::getLargest(format));
      })
      // It would abort the host's process.
      .Case([&](cf::AssertOp) { return failure(); })
      .Case([&](tensor::BitcastOp op) {
        rewriter.replaceOpWithNewOp<arith::BitcastOp>(op, op.getType(),
                                                      op.getSource());
        return success();
      })
      // A device cannot reach the host's stack.
      .Case([&](memref::AllocaOp op) {
        if (!op->getParentOfType<linalg::LinalgOp>())
          rewriter.replaceOpWithNewOp<memref::AllocOp>(
              op, op.getType(), op.getDynamicSizes(), op.getSymbolOperands(),
              op.getAlignmentAttr());
        return success();
      })
      .Case([&](math::ClampFOp op) {
        Value atMost = arith::MinimumFOp::create(rewriter, op.getLoc(),
                                                 op.getValue(), op.getMax());
        rewriter.replaceOpWithNewOp<arith::MaximumFOp>(op, atMost, op.getMin());
        return success();
      })
      // LLVM would take any other mode for a description of the processor's
      // state.
      .Case([&](arith::TruncFOp op) {
        if (op.getRoundingmode() == arith::RoundingMode::to_nearest_even)
          op.removeRoundingmodeAttr();
        return success(!op.getRoundingmode());
      })
      // It calls a library of MLIR's, which the runtime does not have.
      .Case([&](vector::PrintOp) { return failure(); })
      .Default(success());
}

namespace {

struct DecomposeForeignOps
    : impl::DecomposeForeignOpsPassBase<DecomposeForeignOps> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if (succeeded(decompose(op)))
        return;
      error(op, DiagId::UnsupportedOnTarget)
          << "there is no code for this form of "
          << op->getName().getStringRef();
      signalPassFailure();
    });
  }
};

} // namespace
} // namespace dtopt
