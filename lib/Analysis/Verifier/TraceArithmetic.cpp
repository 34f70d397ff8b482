// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Recognizes the ops whose results have the normal forms of Arithmetic.cpp.

#include "Tracer.h"

#include "Folding.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace dtopt {

static bool areAllConstants(const Terms &inputs) {
  return llvm::all_of(inputs, [](const Term *input) {
    return input->kind == Term::Kind::Constant;
  });
}

Offset findExactOffset(Value value) {
  auto op = value.getDefiningOp<arith::ArithIntegerOverflowFlagsInterface>();
  if (!op || !op.hasNoSignedWrap() || !isa<arith::AddIOp, arith::SubIOp>(op) ||
      op->hasAttr(attr::kUniform))
    return {value, 0};
  bool adds = isa<arith::AddIOp>(op);
  if (std::optional<int64_t> right = getConstantIntValue(op->getOperand(1));
      right && *right != INT64_MIN)
    return {op->getOperand(0), adds ? *right : -*right};
  if (std::optional<int64_t> left = getConstantIntValue(op->getOperand(0));
      left && adds)
    return {op->getOperand(1), *left};
  return {value, 0};
}

const Term *Tracer::evaluateComparison(Operation *op, const Terms &inputs) {
  using enum arith::CmpIPredicate;
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return areAllConstants(inputs) || hasFastMath(op)
               ? nullptr
               : terms.comparison(compare.getPredicate(), inputs[0], inputs[1],
                                  op->getLoc());
  std::optional<arith::CmpIPredicate> predicate;
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    predicate = compare.getPredicate();
  else if (auto indices = dyn_cast<index::CmpOp>(op))
    predicate = arith::symbolizeCmpIPredicate(stringifyEnum(indices.getPred()));
  if (!predicate)
    return nullptr;
  if (inputs[0]->isBoolean() && (predicate == eq || predicate == ne)) {
    const Term *equal = terms.equality(inputs[0], inputs[1], op->getLoc());
    return predicate == eq ? equal : terms.negation(equal);
  }
  Type type = op->getOperand(0).getType();
  if (widthOf(type) == 0 || inputs[0]->type != type || inputs[1]->type != type)
    return nullptr;

  // Where n + 1 cannot overflow, n + 1 > 4 is n > 3.
  Terms sides = inputs;
  for (unsigned side : {0, 1}) {
    std::optional<int64_t> bound = inputs[1 - side]->asInteger();
    Offset offset = findExactOffset(op->getOperand(side));
    int64_t moved = 0;
    if (bound && offset.amount != 0 &&
        llvm::is_contained({slt, sle, sgt, sge}, *predicate) &&
        !llvm::SubOverflow(*bound, offset.amount, moved) &&
        llvm::isIntN(widthOf(type), moved)) {
      sides[side] = termOf(offset.base);
      sides[1 - side] = terms.integer(type, moved);
    }
  }
  return terms.comparison(*predicate, sides[0], sides[1], op->getLoc());
}

/// Null unless it is linear.
const Term *Tracer::evaluateAffine(AffineExpr expression, unsigned dims,
                                   const Terms &inputs) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return terms.index(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expression))
    return inputs[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return inputs[dims + symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expression);
  const Term *a = evaluateAffine(binary.getLHS(), dims, inputs),
             *b = evaluateAffine(binary.getRHS(), dims, inputs);
  if (!a || !b)
    return nullptr;
  Type type = IndexType::get(expression.getContext());
  if (binary.getKind() == AffineExprKind::Add)
    return terms.sum(type, {{a, 1}, {b, 1}});
  std::optional<int64_t> factor = b->asInteger();
  return binary.getKind() == AffineExprKind::Mul && factor
             ? terms.sum(type, {{a, *factor}})
             : nullptr;
}

/// Constants are left to the folder, which knows where they are undefined.
const Term *Tracer::evaluateArithmetic(Operation *op, const Terms &inputs) {
  Type type = op->getNumResults() == 1 ? op->getResult(0).getType() : Type();
  if (widthOf(type) == 0 || areAllConstants(inputs))
    return nullptr;
  if (auto linear = dyn_cast<affine::AffineApplyOp>(op))
    return evaluateAffine(linear.getMap().getResult(0),
                          linear.getMap().getNumDims(), inputs);
  if (isa<arith::AddIOp, index::AddOp>(op))
    return terms.sum(type, {{inputs[0], 1}, {inputs[1], 1}});
  if (isa<arith::SubIOp, index::SubOp>(op))
    return terms.sum(type, {{inputs[0], 1}, {inputs[1], -1}});
  if (isa<arith::MulIOp, index::MulOp>(op))
    for (unsigned side : {0, 1})
      if (std::optional<int64_t> factor = inputs[side]->asInteger())
        return terms.sum(type, {{inputs[1 - side], *factor}});
  if (isa<arith::ShLIOp, index::ShlOp>(op))
    if (int64_t bits = inputs[1]->asInteger().value_or(-1);
        bits >= 0 && bits < widthOf(type) - 1)
      return terms.sum(type, {{inputs[0], int64_t{1} << bits}});
  return nullptr;
}

} // namespace dtopt
