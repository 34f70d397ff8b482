// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Emulates 8-bit floats, which LLVM lacks. Upstream converts them by calls into
// a library of MLIR's, which a GPU cannot make, and truncates to f8E8M0FNU
// without rounding.

#include "RuntimeBuilder.h"

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/Ops.h"
#include "dtopt/Support/Float8.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_EXPANDFLOAT8PASS
#include "dtopt/Conversion/Passes.h.inc"

namespace {

bool holdsFloat8(Type type) { return isFloat8(getElementTypeOrSelf(type)); }

bool touchesFloat8(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), holdsFloat8) ||
         llvm::any_of(op->getResultTypes(), holdsFloat8);
}

/// `type`, a scalar or a vector, with other elements.
Type withElements(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

/// Converts between an 8-bit float and an f32 or f64, as Float8Format does.
/// Both are scalars, or both vectors.
class Float8Caster {
public:
  Float8Caster(RuntimeBuilder &builder, Type narrow, FloatType element)
      : builder(builder), narrow(narrow), wide(withElements(narrow, element)),
        word(withElements(narrow, builder.getIntegerType(element.getWidth()))),
        byte(withElements(narrow, builder.getI8Type())),
        format(Float8Format::of(
            static_cast<dtopt_dtype>(dtypeWord(getElementTypeOrSelf(narrow))))),
        element(element), mantissaBits(element.getFPMantissaWidth() - 1),
        dropped(mantissaBits - format.mantissaBits),
        signDistance(element.getWidth() - 8),
        rebias((APFloat::semanticsMaxExponent(element.getFloatSemantics()) -
                int64_t{format.bias})
               << mantissaBits) {}

  Value extend(Value value) {
    Value code = arith::ExtUIOp::create(
        builder, word, arith::BitcastOp::create(builder, byte, value));
    Value size = isSigned() ? with<arith::AndIOp>(code, kSign - 1) : code;
    Value bits =
        with<arith::AddIOp>(with<arith::ShLIOp>(size, dropped), rebias);
    Value small =
        isSigned() ? asWord(arith::MulFOp::create(
                         builder, arith::SIToFPOp::create(builder, wide, size),
                         real(smallest())))
                   : integer(bitsOf(std::ldexp(1.0, -format.bias)));
    bits = where(size, Is::ult, 1 << format.mantissaBits, small, bits);
    bits = where(format.kind == Kind::OneZero ? code : size,
                 format.kind == Kind::OneZero ? Is::eq : Is::uge,
                 format.largest() + 1, integer(bitsOf(NAN)), bits);
    if (format.kind == Kind::Ieee)
      bits = where(size, Is::eq, format.largest() + 1,
                   integer(bitsOf(INFINITY)), bits);
    if (isSigned())
      bits = arith::OrIOp::create(
          builder, bits,
          with<arith::ShLIOp>(with<arith::AndIOp>(code, kSign), signDistance));
    return arith::BitcastOp::create(builder, wide, bits);
  }

  Value truncate(Value value) {
    Value bits = asWord(value);
    Value code = isSigned() ? roundSigned(bits) : roundToPowerOfTwo(bits);
    return arith::BitcastOp::create(
        builder, narrow, arith::TruncIOp::create(builder, byte, code));
  }

private:
  using Is = arith::CmpIPredicate;
  using Kind = Float8Format::Kind;
  static constexpr int64_t kSign = Float8Format::kSign;

  /// `isOdd` is 1 where a tie goes up, and otherwise 0.
  Value roundNormal(Value size, Value isOdd) {
    Value raised =
        with<arith::AddIOp>(arith::AddIOp::create(builder, size, isOdd),
                            (int64_t{1} << (dropped - 1)) - 1 - rebias);
    Value code = with<arith::ShRUIOp>(raised, dropped);
    return with<arith::MinUIOp>(code, format.largest() + 1);
  }

  Value roundToPowerOfTwo(Value bits) {
    Value code = where(bits, Is::slt, bitsOf(std::ldexp(1.5, -format.bias)),
                       integer(0), roundNormal(bits, integer(1)));
    return where(bits, Is::sle, 0, integer(format.nan()), code);
  }

  Value roundSigned(Value bits) {
    Value size = with<arith::AndIOp>(bits, ~bitsOf(-0.0));
    Value code = roundNormal(
        size, with<arith::AndIOp>(with<arith::ShRUIOp>(size, dropped), 1));
    // The last place of this number is the step between subnormals, so adding
    // it rounds to one of them.
    double anchor = std::ldexp(smallest(), static_cast<int>(mantissaBits));
    Value sum = arith::AddFOp::create(
        builder, arith::BitcastOp::create(builder, wide, size), real(anchor));
    code = where(size, Is::ult, bitsOf(std::ldexp(1.0, 1 - format.bias)),
                 with<arith::SubIOp>(asWord(sum), bitsOf(anchor)), code);
    if (format.kind == Kind::Ieee)
      code =
          where(size, Is::ugt, bitsOf(INFINITY), integer(format.nan()), code);
    Value withSign = arith::OrIOp::create(
        builder, code,
        with<arith::AndIOp>(with<arith::ShRUIOp>(bits, signDistance), kSign));
    return format.kind == Kind::OneZero ? where(code, Is::eq, 0, code, withSign)
                                        : withSign;
  }

  bool isSigned() const { return format.kind != Kind::PowerOfTwo; }
  double smallest() const { return format.decode(1); }

  APFloat inWide(double number) {
    return FloatAttr::get(element, number).getValue();
  }
  int64_t bitsOf(double number) {
    return inWide(number).bitcastToAPInt().getSExtValue();
  }
  Value real(double number) {
    return createScalarOrSplatConstant(builder, builder.getLoc(), wide,
                                       inWide(number));
  }
  Value integer(int64_t number) {
    return createScalarOrSplatConstant(
        builder, builder.getLoc(), word,
        APInt(element.getWidth(), number, /*isSigned=*/true));
  }
  Value asWord(Value value) {
    return arith::BitcastOp::create(builder, word, value);
  }
  template <typename Op>
  Value with(Value left, int64_t right) {
    return Op::create(builder, left, integer(right));
  }
  Value where(Value left, Is how, int64_t right, Value then, Value otherwise) {
    return arith::SelectOp::create(
        builder, arith::CmpIOp::create(builder, how, left, integer(right)),
        then, otherwise);
  }

  RuntimeBuilder &builder;
  Type narrow, wide, word, byte;
  Float8Format format;
  FloatType element;
  /// Those of `wide`, and how many of them `narrow` lacks.
  int64_t mantissaBits, dropped;
  int64_t signDistance;
  /// How much larger the exponent's field is in `wide`, in its place.
  int64_t rebias;
};

/// What `op` gives for these scalars or vectors, which stand for its operands.
Value computeInF32(RuntimeBuilder &builder, Operation *op,
                   ValueRange operands) {
  FloatType single = builder.getF32Type();
  auto widened = llvm::map_to_vector(operands, [&](Value operand) {
    return holdsFloat8(operand.getType())
               ? Float8Caster(builder, operand.getType(), single)
                     .extend(operand)
               : operand;
  });
  Type element = getElementTypeOrSelf(op->getResult(0));
  Value result = widened.front();
  Type shape = result.getType();
  bool isCast = isa<arith::ExtFOp, arith::TruncFOp>(op);
  if (!isCast) {
    Operation *copy = builder.clone(*op);
    copy->setOperands(widened);
    result = copy->getResult(0);
    result.setType(withElements(shape, isFloat8(element) ? single : element));
  }
  if (!isFloat8(element))
    return isCast ? builder.convertFloat(result, element) : result;
  // By way of f32, an f64 would be rounded twice.
  FloatType wide =
      getElementTypeOrSelf(result).isF64() ? builder.getF64Type() : single;
  return Float8Caster(builder, withElements(shape, element), wide)
      .truncate(builder.convertFloat(result, wide));
}

LogicalResult expand(RuntimeBuilder &builder, Operation *op) {
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  if (isa<UnrankedTensorType>(to) ||
      (isa<arith::TruncFOp>(op) &&
       getElementTypeOrSelf(from).getIntOrFloatBitWidth() > 64))
    return error(op, DiagId::UnsupportedOnTarget)
           << "there is no code for " << op->getName().getStringRef()
           << " from " << printToString(from) << " to " << printToString(to);
  builder.setInsertionPoint(op);
  builder.setLoc(op->getLoc());
  auto compute = [&](ValueRange operands) {
    return computeInF32(builder, op, operands);
  };
  Value result = isa<TensorType>(to)
                     ? builder.mapElements(op->getOperands(),
                                           getElementTypeOrSelf(to), compute)
                     : compute(op->getOperands());
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
  return success();
}

struct ExpandFloat8 : impl::ExpandFloat8PassBase<ExpandFloat8> {
  void runOnOperation() override {
    RewritePatternSet scaling(&getContext());
    arith::populateExpandScalingExtTruncPatterns(scaling);
    walkAndApplyPatterns(getOperation(), std::move(scaling));
    // The body of a named op is not printed, so a change to it would be lost.
    getOperation().walk([](linalg::LinalgOp op) {
      IRRewriter rewriter(op);
      if (touchesFloat8(op))
        (void)linalg::generalizeNamedOp(rewriter, op);
    });
    RuntimeBuilder builder(getOperation());
    getOperation().walk([&](Operation *op) {
      if (isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()) &&
          op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
          !isa<arith::BitcastOp, arith::SelectOp>(op) && touchesFloat8(op) &&
          failed(expand(builder, op)))
        signalPassFailure();
    });
  }
};

} // namespace
} // namespace dtopt
