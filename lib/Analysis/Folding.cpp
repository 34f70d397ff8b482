// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Folds constants for the verifier, but only where all targets get one result.

#include "Folding.h"

#include "Import/Hlo.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace dtopt {

constexpr int64_t kMaxFoldedElements = 1024;

/// It goes by names, since these dialects need not be registered.
static bool isDeterministicHlo(Operation *op) {
  auto [dialect, name] = op->getName().getStringRef().split('.');
  if (!llvm::is_contained({"chlo", "mhlo", "stablehlo"}, dialect))
    return false;
  // A device may apply the updates of one element in any order.
  if (name == "scatter")
    return valueOr(foreign::findAttribute(op, "unique_indices"), false);
  return !llvm::is_contained({"composite", "custom_call", "infeed",
                              "partition_id", "recv", "replica_id", "rng",
                              "select_and_scatter"},
                             name);
}

/// Apart from those of the ops in its regions.
static bool hasOwnEffects(Operation *op) {
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  return effects ? !effects.hasNoEffect()
                 : !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
}

bool isDeterministic(Operation *root) {
  static constexpr StringLiteral kDialects[] = {"affine", "arith",  "complex",
                                                "index",  "linalg", "math",
                                                "scf",    "tensor", "vector"};
  auto check = [](Operation *op) {
    OperationName name = op->getName();
    bool known = isa<foreign::CastOp, foreign::PartOp>(op) ||
                 isDeterministicHlo(op) ||
                 (name.isRegistered() &&
                  llvm::is_contained(kDialects, name.getDialectNamespace()) &&
                  !isa<tensor::EmptyOp, vector::VectorScaleOp>(op) &&
                  !hasOwnEffects(op));
    return known ? WalkResult::advance() : WalkResult::interrupt();
  };
  return !root->walk(check).wasInterrupted();
}

bool hasFastMath(Operation *root) {
  auto check = [](arith::ArithFastMathInterface op) {
    arith::FastMathFlagsAttr flags = op.getFastMathFlagsAttr();
    return flags && flags.getValue() != arith::FastMathFlags::none
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return root->walk(check).wasInterrupted();
}

/// The numbers in a constant: one for a splat, and none if there are too many
/// to fold.
template <typename Scalar, typename Number = typename Scalar::ValueType>
static SmallVector<Number> numbersIn(Attribute constant) {
  if (auto scalar = dyn_cast_if_present<Scalar>(constant))
    return {scalar.getValue()};
  auto elements = dyn_cast_if_present<ElementsAttr>(constant);
  if (!elements || !(std::is_same_v<Number, APFloat>
                         ? isa<FloatType>(elements.getElementType())
                         : elements.getElementType().isIntOrIndex()))
    return {};
  auto values = elements.tryGetValues<Number>();
  if (values && elements.isSplat() && !elements.empty())
    return {*values->begin()};
  if (values && elements.getNumElements() <= kMaxFoldedElements)
    return {values->begin(), values->end()};
  return {};
}

static bool wrapsAgainstFlags(Operation *op, const APInt &a, const APInt &b) {
  auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op);
  if (!flags)
    return false;
  using Checked = APInt (APInt::*)(const APInt &, bool &) const;
  auto wraps = [&](Checked asSigned, Checked asUnsigned) {
    bool signedWraps = false, unsignedWraps = false;
    std::ignore = (a.*asSigned)(b, signedWraps);
    std::ignore = (a.*asUnsigned)(b, unsignedWraps);
    return (signedWraps && flags.hasNoSignedWrap()) ||
           (unsignedWraps && flags.hasNoUnsignedWrap());
  };
  if (isa<arith::AddIOp>(op))
    return wraps(&APInt::sadd_ov, &APInt::uadd_ov);
  if (isa<arith::SubIOp>(op))
    return wraps(&APInt::ssub_ov, &APInt::usub_ov);
  if (isa<arith::MulIOp>(op))
    return wraps(&APInt::smul_ov, &APInt::umul_ov);
  return wraps(&APInt::sshl_ov, &APInt::ushl_ov);
}

static bool isUndefinedForPair(Operation *op, const APInt &a, const APInt &b) {
  bool isExact = op->getInherentAttr("isExact").value_or(nullptr) != nullptr;
  if (isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp,
          arith::FloorDivSIOp, index::DivSOp, index::RemSOp, index::CeilDivSOp,
          index::FloorDivSOp>(op))
    return b.isZero() || (a.isMinSignedValue() && b.isAllOnes()) ||
           (isExact && !a.srem(b).isZero());
  if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp, index::DivUOp,
          index::RemUOp, index::CeilDivUOp>(op))
    return b.isZero() || (isExact && !a.urem(b).isZero());
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp, index::ShlOp,
          index::ShrSOp, index::ShrUOp>(op) &&
      (b.uge(b.getBitWidth()) || (isExact && b.ugt(a.countr_zero()))))
    return true;
  if (isa<math::IPowIOp>(op))
    return a.isZero() && b.isNegative();
  return wrapsAgainstFlags(op, a, b);
}

static bool isUndefinedArithmetic(Operation *op,
                                  ArrayRef<Attribute> constants) {
  if (constants.size() != 2)
    return false;
  SmallVector<APInt> left = numbersIn<IntegerAttr>(constants[0]),
                     right = numbersIn<IntegerAttr>(constants[1]);
  if (right.empty() || right.front().getBitWidth() == 0)
    return false;
  // What is undefined for a first operand of zero is so for any, in these.
  if (left.empty() && !isa<arith::SubIOp, math::IPowIOp>(op))
    left.push_back(APInt::getZero(right.front().getBitWidth()));
  return !left.empty() &&
         llvm::any_of(llvm::seq(std::max(left.size(), right.size())),
                      [&](size_t at) {
                        return isUndefinedForPair(op, left[at % left.size()],
                                                  right[at % right.size()]);
                      });
}

/// Null if it overflows, or if a divisor is not positive as the lowering
/// assumes.
static std::optional<int64_t> evaluateAffine(AffineExpr expression,
                                             ArrayRef<int64_t> dims,
                                             ArrayRef<int64_t> symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expression))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expression);
  std::optional<int64_t> a = evaluateAffine(binary.getLHS(), dims, symbols),
                         b = evaluateAffine(binary.getRHS(), dims, symbols);
  AffineExprKind kind = binary.getKind();
  if (!a || !b)
    return std::nullopt;
  if (kind == AffineExprKind::Add)
    return llvm::checkedAdd(*a, *b);
  if (kind == AffineExprKind::Mul)
    return llvm::checkedMul(*a, *b);
  if (*b < 1 || *a == INT64_MIN)
    return std::nullopt;
  if (kind == AffineExprKind::Mod)
    return llvm::mod(*a, *b);
  return kind == AffineExprKind::FloorDiv ? llvm::divideFloorSigned(*a, *b)
                                          : llvm::divideCeilSigned(*a, *b);
}

static bool isOutOfBounds(ArrayRef<int64_t> position, ArrayRef<int64_t> shape) {
  return llvm::any_of(llvm::zip(position, shape), [](auto pair) {
    auto [at, size] = pair;
    return at < 0 || (ShapedType::isStatic(size) && at >= size);
  });
}

/// For ops whose last operands are indices. An unknown one counts as zero.
static bool isUndefinedIndexing(Operation *any, ArrayRef<Attribute> constants) {
  auto indices = llvm::map_to_vector(constants, [](Attribute constant) {
    auto integer = dyn_cast_if_present<IntegerAttr>(constant);
    return integer && integer.getType().isIndex() ? integer.getInt() : 0;
  });
  // Static entries, with the last operands in place of the dynamic ones.
  auto complete = [&](ArrayRef<int64_t> entries) {
    SmallVector<int64_t> all(entries);
    const int64_t *next = indices.end();
    for (int64_t &entry : llvm::reverse(all))
      if (ShapedType::isDynamic(entry))
        entry = *--next;
    return all;
  };
  bool areKnown = !llvm::is_contained(constants, Attribute());
  return TypeSwitch<Operation *, bool>(any)
      .Case<tensor::ExtractOp, tensor::InsertOp>([&](auto op) {
        size_t rank = op.getIndices().size();
        Value whole = op->getOperand(indices.size() - rank - 1);
        return isOutOfBounds(ArrayRef(indices).take_back(rank),
                             cast<ShapedType>(whole.getType()).getShape());
      })
      .Case<vector::ExtractOp, vector::InsertOp>([&](auto op) {
        Value whole =
            op->getOperand(indices.size() - op.getDynamicPosition().size() - 1);
        return isOutOfBounds(complete(op.getStaticPosition()),
                             cast<ShapedType>(whole.getType()).getShape());
      })
      .Case([](vector::ShuffleOp op) {
        return llvm::is_contained(op.getMask(),
                                  vector::ShuffleOp::kPoisonIndex);
      })
      .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
          [&](auto op) {
            AffineMap map = op.getMap();
            ArrayRef<int64_t> all = indices;
            return areKnown &&
                   !llvm::all_of(map.getResults(), [&](AffineExpr result) {
                     return evaluateAffine(result, all,
                                           all.drop_front(map.getNumDims()));
                   });
          })
      .Case<affine::AffineLinearizeIndexOp, affine::AffineDelinearizeIndexOp>(
          [&](auto op) {
            SmallVector<int64_t> basis = complete(op.getStaticBasis());
            ArrayRef<int64_t> position =
                ArrayRef(indices).drop_back(op.getDynamicBasis().size());
            // All is defined within the basis. The outermost bound is optional.
            std::optional<int64_t> end = position.front();
            for (int64_t size : basis)
              end = end && *end >= 0 && size > 0 && size < INT64_MAX
                        ? llvm::checkedMulAdd(*end, size, size - 1)
                        : std::nullopt;
            auto linearize = dyn_cast<affine::AffineLinearizeIndexOp>(any);
            return areKnown &&
                   (!end ||
                    (linearize && linearize.getDisjoint() &&
                     isOutOfBounds(position.take_back(basis.size()), basis)));
          })
      .Default(false);
}

bool isUndefinedFor(Operation *op, ArrayRef<Attribute> constants) {
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op)) {
    llvm::APSInt integer(
        getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth(),
        /*isUnsigned=*/isa<arith::FPToUIOp>(op));
    return llvm::any_of(
        numbersIn<FloatAttr>(constants[0]), [&](const APFloat &number) {
          bool isExact = false;
          return number.convertToInteger(integer, APFloat::rmTowardZero,
                                         &isExact) == APFloat::opInvalidOp;
        });
  }
  if (auto narrowing = dyn_cast<arith::TruncIOp>(op)) {
    unsigned width = getElementTypeOrSelf(narrowing).getIntOrFloatBitWidth();
    return llvm::any_of(
        numbersIn<IntegerAttr>(constants[0]), [&](const APInt &number) {
          return (narrowing.hasNoSignedWrap() && !number.isSignedIntN(width)) ||
                 (narrowing.hasNoUnsignedWrap() && !number.isIntN(width));
        });
  }
  return llvm::is_contained({"arith", "index", "math"},
                            op->getName().getDialectNamespace())
             ? isUndefinedArithmetic(op, constants)
             : isUndefinedIndexing(op, constants);
}

/// Whether IEEE 754 and LLVM leave an op of arith or math just one result.
static bool isRoundedAlike(Operation *op, ArrayRef<Attribute> constants) {
  // The others come from a library, and differ in their last digits.
  if (isa<math::MathDialect>(op->getDialect()) &&
      !isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
           math::CountLeadingZerosOp, math::CountTrailingZerosOp, math::CtPopOp,
           math::FloorOp, math::IPowIOp, math::IsFiniteOp, math::IsInfOp,
           math::IsNaNOp, math::IsNormalOp, math::RoundEvenOp, math::RoundOp,
           math::SqrtOp, math::TruncOp>(op))
    return false;
  // A GPU's remainder is not exact, and narrow floats may be rounded twice.
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (hasFastMath(op) || isa<arith::RemFOp>(op) ||
      (isa<FloatType>(type) && !type.isF32() && !type.isF64()))
    return false;
  // A host may flush subnormals, and these may give either zero.
  bool picksZero = isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
                       arith::MinNumFOp>(op);
  return llvm::none_of(constants, [&](Attribute constant) {
    return llvm::any_of(numbersIn<FloatAttr>(constant), [&](const APFloat &x) {
      return x.isDenormal() || x.isSignaling() || (picksZero && x.isNegZero());
    });
  });
}

/// Folds a copy on constants of its own: a folder may change its op, and looks
/// at what defines its operands.
Attribute foldCopy(Operation *op, ArrayRef<Attribute> constants,
                   unsigned result) {
  Block scratch;
  OpBuilder builder(op->getContext());
  builder.setInsertionPointToEnd(&scratch);
  SmallVector<Value> operands;
  for (auto [value, type] : llvm::zip(constants, op->getOperandTypes())) {
    auto constant =
        arith::ConstantOp::materialize(builder, value, type, op->getLoc());
    if (!constant)
      return {};
    operands.push_back(constant);
  }
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  SmallVector<OpFoldResult> folded;
  if (failed(copy->fold(folded)) || folded.empty())
    return {};
  auto constant = dyn_cast<Attribute>(folded[result]);
  if (!constant)
    matchPattern(cast<Value>(folded[result]), m_Constant(&constant));
  return isa_and_present<IntegerAttr, FloatAttr, ElementsAttr>(constant)
             ? constant
             : Attribute();
}

/// Where the part of `table` that the op gives begins. Null if it is not a
/// slice of adjacent elements, or if that is not known.
static std::optional<SmallVector<int64_t>>
findSliceStart(Operation *op, ArrayRef<Attribute> constants, ShapedType table,
               ShapedType part) {
  SmallVector<int64_t> start;
  if (foreign::hloName(op) == "slice") {
    auto read = [&](StringRef name) {
      return dyn_cast_if_present<DenseI64ArrayAttr>(
          foreign::findAttribute(op, name));
    };
    if (!read("start_indices") || !read("strides") ||
        llvm::count(read("strides").asArrayRef(), 1) != table.getRank())
      return std::nullopt;
    llvm::append_range(start, read("start_indices").asArrayRef());
  }
  for (auto [constant, index] :
       llvm::drop_begin(llvm::zip(constants, op->getOperands()))) {
    auto number = dyn_cast<IntegerAttr>(constant);
    if (!number)
      return std::nullopt;
    bool isNegative = number.getValue().isNegative() &&
                      !getElementTypeOrSelf(index).isUnsignedInteger();
    start.push_back(isNegative
                        ? 0
                        : static_cast<int64_t>(
                              number.getValue().getLimitedValue(INT64_MAX)));
  }
  if (std::ssize(start) != table.getRank() || part.getRank() != table.getRank())
    return std::nullopt;
  for (auto [at, whole, size] :
       llvm::zip(start, table.getShape(), part.getShape())) {
    at = std::min(at, whole - size);
    if (at < 0)
      return std::nullopt;
  }
  return start;
}

/// Looks up a table of integers, such as a schedule by step and device. A
/// single number comes back as a scalar, as the import has them.
static Attribute foldHloTable(Operation *op, ArrayRef<Attribute> constants) {
  constexpr int64_t kMaxEntries = 4096;
  StringRef name = foreign::hloName(op);
  auto type = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  if (op->getNumResults() != 1 || !type || !type.hasStaticShape() ||
      !type.getElementType().isInteger() || type.getElementTypeBitWidth() == 0)
    return {};
  auto table = dyn_cast_if_present<DenseIntElementsAttr>(
      constants.empty() ? foreign::findAttribute(op, "value") : constants[0]);
  if (name == "constant")
    return table && table.getType() == type && type.getRank() > 0 ? table
                                                                  : nullptr;
  int64_t count = 1;
  for (int64_t size : type.getShape()) {
    if (size == 0 || size > kMaxEntries / count)
      return {};
    count *= size;
  }
  unsigned width = type.getElementTypeBitWidth();
  SmallVector<APInt> entries;
  bool hasTable = !constants.empty() && table &&
                  table.getElementType() == type.getElementType();
  if (name == "iota" && type.getRank() == 1) {
    for (int64_t number : llvm::seq(count))
      entries.push_back(APInt(64, number).zextOrTrunc(width));
  } else if (hasTable && name == "reshape" && table.size() == count) {
    llvm::append_range(entries, table.getValues<APInt>());
  } else if (hasTable && (name == "slice" || name == "dynamic_slice")) {
    auto start = findSliceStart(op, constants, table.getType(), type);
    if (!start || table.getType().getRank() == 0)
      return {};
    SmallVector<int64_t> from = computeStrides(table.getType().getShape()),
                         to = computeStrides(type.getShape());
    for (int64_t number : llvm::seq(count))
      entries.push_back(
          table.getValues<APInt>()[linearize(*start, from) +
                                   linearize(delinearize(number, to), from)]);
  } else {
    return {};
  }
  if (type.getRank() > 0)
    return DenseElementsAttr::get(type, entries);
  return IntegerAttr::get(IntegerType::get(op->getContext(), width),
                          entries[0]);
}

Attribute foldExactly(Operation *op, ArrayRef<Attribute> constants,
                      unsigned result) {
  if (!op->isRegistered() || foreign::isHlo(op->getName()))
    return llvm::is_contained(constants, Attribute())
               ? Attribute()
               : foldHloTable(op, constants);
  auto shaped = dyn_cast<ShapedType>(op->getResult(result).getType());
  if (llvm::is_contained(constants, Attribute()) ||
      (shaped && !constants.empty() &&
       (!shaped.hasStaticShape() ||
        shaped.getNumElements() > kMaxFoldedElements)))
    return {};
  if (constants.empty() ||
      !isa<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return foldCopy(op, constants, result);
  Attribute value =
      isRoundedAlike(op, constants) ? foldCopy(op, constants, result) : nullptr;
  // The sign and payload of a computed NaN are the processor's choice.
  return llvm::any_of(
             numbersIn<FloatAttr>(value),
             [](const APFloat &x) { return x.isNaN() || x.isDenormal(); })
             ? nullptr
             : value;
}

} // namespace dtopt
