// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-erase-signs pass: makes integer types signless, as arith needs.

#include "dtopt/Dialect/Ops.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_ERASESIGNSPASS
#include "dtopt/Pipelines/Passes.h.inc"

namespace {

struct EraseSigns : impl::EraseSignsPassBase<EraseSigns> {
  void runOnOperation() override {
    AttrTypeReplacer replacer;
    replacer.addReplacement([](IntegerType type) { return signlessFor(type); });
    replacer.addReplacement([](DenseIntElementsAttr elements) -> Attribute {
      return elements.bitcast(signlessFor(elements.getElementType()));
    });
    // An op may demand a sign of its own attributes.
    replacer.addReplacement([](IntegerAttr number) {
      return std::pair<Attribute, WalkResult>(number, WalkResult::skip());
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
    getOperation().walk([](Operation *op) {
      if (isa<tensor::BitcastOp, UnrealizedConversionCastOp>(op) &&
          llvm::equal(op->getOperandTypes(), op->getResultTypes())) {
        op->replaceAllUsesWith(op->getOperands());
        op->erase();
      }
    });
  }
};

} // namespace
} // namespace dtopt
