#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_DECOMPOSEFOREIGNOPSPASS
#include "dtopt/Pipelines/Passes.h.inc"

/// An op that stays is reported once all other lowerings have had their turn.
static void decompose(Operation *op) {
  IRRewriter rewriter(op);
  if (auto pack = dyn_cast<linalg::PackOp>(op)) {
    (void)linalg::lowerPack(rewriter, pack);
  } else if (auto unpack = dyn_cast<linalg::UnPackOp>(op)) {
    (void)linalg::lowerUnPack(rewriter, unpack);
  } else if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op);
             softmax && softmax.hasPureTensorSemantics()) {
    FailureOr<SmallVector<Value>> results =
        softmax.decomposeOperation(rewriter);
    if (succeeded(results))
      rewriter.replaceOp(op, *results);
  }
}

namespace {

struct DecomposeForeignOps
    : impl::DecomposeForeignOpsPassBase<DecomposeForeignOps> {
  void runOnOperation() override { getOperation().walk(decompose); }
};

} // namespace
} // namespace dtopt
