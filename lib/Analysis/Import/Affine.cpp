// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Brings affine's loops and branches into scf's.

#include "Importers.h"

#include "dtopt/Analysis/Import.h"
#include "mlir/Analysis/FlatLinearValueConstraints.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IntegerSet.h"

using namespace mlir;

namespace dtopt {

/// Gives `structured` the regions, the attributes and the uses of `op`.
static void takeOver(Operation *structured, Operation *op) {
  for (auto [to, from] :
       llvm::zip(structured->getRegions(), op->getRegions())) {
    to.takeBody(from);
    if (to.empty())
      continue;
    Operation *yield = to.front().getTerminator();
    OpBuilder builder(yield);
    scf::YieldOp::create(builder, yield->getLoc(), yield->getOperands());
    yield->erase();
  }
  structured->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->replaceAllUsesWith(structured);
  op->erase();
}

/// `expression >= 0` or `== 0`. Null if it divides by what is not positive.
static Value buildConstraint(ImplicitLocOpBuilder &builder,
                             affine::AffineIfOp branch, unsigned number) {
  using enum arith::CmpIPredicate;
  IntegerSet set = branch.getIntegerSet();
  AffineExpr expression = set.getConstraint(number);
  ValueRange operands = branch.getOperands();
  auto compare = [&](arith::CmpIPredicate predicate, Value a, int64_t b) {
    return arith::CmpIOp::create(builder, predicate, a,
                                 arith::ConstantIndexOp::create(builder, b));
  };
  SmallVector<int64_t> flat;
  if (!set.isEq(number) &&
      succeeded(getFlattenedAffineExpr(expression, set.getNumDims(),
                                       set.getNumSymbols(), &flat)) &&
      flat.size() == operands.size() + 1 && flat.back() != INT64_MIN) {
    int64_t constant = flat.pop_back_val();
    size_t used = flat.size() - llvm::count(flat, 0);
    auto operandWith = [&](int64_t factor) {
      const int64_t *found = llvm::find(flat, factor);
      return found == flat.end() ? Value() : operands[found - flat.begin()];
    };
    Value added = operandWith(1), taken = operandWith(-1);
    if (used == 1 && (added || taken))
      return added ? compare(sge, added, -constant)
                   : compare(sle, taken, constant);
    if (used == 2 && added && taken && (constant == 0 || constant == -1))
      return arith::CmpIOp::create(builder, constant == 0 ? sge : sgt, added,
                                   taken);
  }
  Value value = affine::expandAffineExpr(builder, builder.getLoc(), expression,
                                         operands.take_front(set.getNumDims()),
                                         operands.drop_front(set.getNumDims()));
  return value ? compare(set.isEq(number) ? eq : sge, value, 0) : Value();
}

void lowerAffineBranches(Operation *root) {
  root->walk([](affine::AffineIfOp branch) {
    ImplicitLocOpBuilder builder(branch.getLoc(), branch);
    Value condition = arith::ConstantIntOp::create(builder, 1, 1);
    for (unsigned number :
         llvm::seq(branch.getIntegerSet().getNumConstraints())) {
      Value holds = buildConstraint(builder, branch, number);
      if (!holds)
        return;
      condition = number == 0
                      ? holds
                      : arith::AndIOp::create(builder, condition, holds);
    }
    branch->removeAttr(affine::AffineIfOp::getConditionAttrStrName());
    takeOver(scf::IfOp::create(builder, branch.getResultTypes(), condition,
                               /*addThenBlock=*/false, /*addElseBlock=*/false),
             branch);
  });
}

static void lowerAffineLoop(affine::AffineForOp loop) {
  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  Value lower = lowerAffineLowerBound(loop, builder),
        upper = lowerAffineUpperBound(loop, builder);
  if (lower && upper)
    takeOver(scf::ForOp::create(
                 builder, lower, upper,
                 arith::ConstantIndexOp::create(builder, loop.getStepAsInt()),
                 loop.getInits()),
             loop);
}

void foreign::lowerAffineControl(ModuleOp module) {
  lowerAffineBranches(module);
  module.walk(lowerAffineLoop);
}

} // namespace dtopt
