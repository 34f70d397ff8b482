// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Conversion patterns that build with the lowering's RuntimeBuilder.

#ifndef DTOPT_LIB_CONVERSION_PATTERNS_H
#define DTOPT_LIB_CONVERSION_PATTERNS_H

#include "RuntimeBuilder.h"
#include "mlir/Transforms/DialectConversion.h"

namespace dtopt {

/// Replaces an op with what `Lowerer::lower` builds for it and its converted
/// operands. That gives the op's result, if it has one.
template <typename Lowerer, typename Op>
class RuntimePattern : public mlir::OpConversionPattern<Op> {
public:
  RuntimePattern(const mlir::TypeConverter &types, Lowerer &lowerer,
                 mlir::PatternBenefit benefit = 1)
      : mlir::OpConversionPattern<Op>(types, lowerer.builder.getContext(),
                                      benefit),
        lowerer(lowerer) {}

  mlir::LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                  mlir::ConversionPatternRewriter &rewriter) const override {
    RuntimeBuilder &builder = lowerer.builder;
    builder.setListener(rewriter.getListener());
    builder.setInsertionPoint(op);
    builder.setLoc(op.getLoc());
    mlir::Value result;
    if constexpr (Op::template hasTrait<mlir::OpTrait::OneRegion>())
      result = lowerer.lower(op, adaptor, rewriter);
    else
      result = lowerer.lower(op, adaptor);
    builder.setListener(nullptr);
    if (op->getNumResults() == 0)
      rewriter.eraseOp(op);
    else
      rewriter.replaceOp(op, result);
    return mlir::success();
  }

private:
  Lowerer &lowerer;
};

template <typename... Ops, typename Lowerer>
void addPatterns(mlir::RewritePatternSet &patterns,
                 const mlir::TypeConverter &types, Lowerer &lowerer) {
  patterns.add<RuntimePattern<Lowerer, Ops>...>(types, lowerer);
}

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_PATTERNS_H
