// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-expand-rules pass: turns every optimizer into a dtopt.rule, so that
// scheduling sees one form.

#include "dtopt/Dialect/RuleInfo.h"
#include "dtopt/Scheduling/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_EXPANDRULESPASS
#include "dtopt/Scheduling/Passes.h.inc"

// Upstream has no GPU code for these three ops in a kernel on vectors.

static LogicalResult splitSincos(math::SincosOp op, PatternRewriter &rewriter) {
  Value sin = math::SinOp::create(rewriter, op.getLoc(), op.getOperand());
  Value cos = math::CosOp::create(rewriter, op.getLoc(), op.getOperand());
  rewriter.replaceOp(op, {sin, cos});
  return success();
}

static LogicalResult expandFPowI(math::FPowIOp op, PatternRewriter &rewriter) {
  // Kernels raise to a count, such as the step's, without a math library.
  if (op.getRhs().getDefiningOp<arith::FPToUIOp>() &&
      isa<RuleOp>(op->getParentOp()))
    return failure();
  Value exponent =
      arith::SIToFPOp::create(rewriter, op.getLoc(), op.getType(), op.getRhs());
  rewriter.replaceOpWithNewOp<math::PowFOp>(op, op.getLhs(), exponent);
  return success();
}

static LogicalResult expandIPowI(math::IPowIOp op, PatternRewriter &rewriter) {
  auto real = [&](Value value) -> Value {
    return arith::SIToFPOp::create(rewriter, op.getLoc(), rewriter.getF64Type(),
                                   value);
  };
  Value base = real(op.getLhs()), exponent = real(op.getRhs());
  Value power = math::PowFOp::create(rewriter, op.getLoc(), base, exponent);
  rewriter.replaceOpWithNewOp<arith::FPToSIOp>(
      op, op.getType(),
      math::RoundEvenOp::create(rewriter, op.getLoc(), power));
  return success();
}

namespace {

struct ExpandRules : impl::ExpandRulesPassBase<ExpandRules> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<std::pair<OperationName, Attribute>, StringAttr> rules;
    for (UpdateRuleOpInterface op :
         llvm::to_vector(getOperation().getOps<UpdateRuleOpInterface>())) {
      StringAttr &rule = rules[formOf(op)];
      if (!rule)
        rule = symbols.insert(buildRule(op).release(), op->getIterator());
      OpBuilder builder(op);
      NamedAttrList settings;
      for (const Setting &setting : op.getSettings())
        settings.set(setting.name, builder.getF64FloatAttr(setting.value));
      // The table keeps the name taken, and is not asked for its op.
      OptimizerOp::create(builder, op.getLoc(), SymbolTable::getSymbolName(op),
                          FlatSymbolRefAttr::get(rule),
                          settings.getDictionary(&getContext()));
      op->erase();
    }

    RewritePatternSet patterns(&getContext());
    patterns.add(splitSincos).add(expandFPowI).add(expandIPowI);
    FrozenRewritePatternSet frozen(std::move(patterns));
    for (RuleOp rule : getOperation().getOps<RuleOp>())
      walkAndApplyPatterns(rule, frozen);
  }
};

} // namespace
} // namespace dtopt
