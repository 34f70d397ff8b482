// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Brings cf's control flow into scf's, with upstream's lifting.

#include "Importers.h"

#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace dtopt {

namespace {

struct Lifting : ControlFlowToSCFTransformation {
  /// Unlike poison, it does not spoil the value that it is merged with.
  Value getUndefValue(Location loc, OpBuilder &builder, Type type) override {
    return foreign::UnusedOp::create(builder, loc, type);
  }

  FailureOr<Operation *> createUnreachableTerminator(Location loc,
                                                     OpBuilder &builder,
                                                     Region &region) override {
    if (!isa<func::FuncOp>(region.getParentOp()))
      return ub::UnreachableOp::create(builder, loc).getOperation();
    return ControlFlowToSCFTransformation::createUnreachableTerminator(
        loc, builder, region);
  }
};

} // namespace

static bool isJump(Operation *op) {
  return isa<cf::BranchOp, cf::CondBranchOp, cf::SwitchOp>(op);
}

/// Upstream's scf.for gives the wrong value for the variable after the loop.
static bool usesFinalCount(scf::WhileOp loop) {
  Operation *test = loop.getConditionOp().getCondition().getDefiningOp();
  return !test ||
         llvm::any_of(
             llvm::zip(loop.getConditionOp().getArgs(), loop.getResults()),
             [&](auto pair) {
               auto [passed, result] = pair;
               return !result.use_empty() &&
                      llvm::is_contained(test->getOperands(), passed);
             });
}

/// The lifting steers by flags. Without them, what --convert-scf-to-cf has made
/// of a loop is that loop again. The user's own ops are not touched.
static void simplifyLifted(Region &region, const DenseSet<Operation *> &own,
                           const FrozenRewritePatternSet &patterns) {
  SmallVector<Operation *> lifted;
  region.walk([&](Operation *op) {
    if (!own.contains(op))
      lifted.push_back(op);
  });
  (void)applyOpPatternsGreedily(
      lifted, patterns,
      GreedyRewriteConfig()
          .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
          .enableConstantCSE(false));
  IRRewriter rewriter(region.getContext());
  region.walk([&](scf::WhileOp loop) {
    rewriter.setInsertionPoint(loop);
    if (!usesFinalCount(loop))
      (void)scf::upliftWhileToForLoop(rewriter, loop);
  });
}

static void lift(Region &region, const FrozenRewritePatternSet &patterns) {
  DenseSet<Operation *> own;
  region.walk([&](Operation *op) {
    if (!op->hasTrait<OpTrait::IsTerminator>())
      own.insert(op);
  });
  Lifting lifting;
  DominanceInfo dominance;
  if (succeeded(transformCFGToSCF(region, lifting, dominance)))
    simplifyLifted(region, own, patterns);
}

using Piece = llvm::SmallSetVector<Block *, 8>;

/// The few blocks after `start` that only it leads into, and from each of which
/// the only way out is to the block after them. None if there are no such.
static Piece findPiece(Block *start) {
  constexpr size_t kMaxBlocks = 64;
  if (start->getNumSuccessors() == 0 ||
      (start->getNumSuccessors() == 1 &&
       start->getSuccessor(0)->getSinglePredecessor()))
    return {};
  Piece piece;
  auto isClosed = [&](Block *exit) {
    auto staysIn = [&](Block *block) {
      return llvm::all_of(block->getSuccessors(), [&](Block *next) {
        return next == exit || piece.contains(next);
      });
    };
    if (!staysIn(start) || !llvm::all_of(llvm::reverse(piece), staysIn))
      return false;
    Piece leaving;
    leaving.insert(exit);
    for (size_t next = 0; next < leaving.size(); ++next)
      for (Block *earlier : leaving[next]->getPredecessors())
        if (piece.contains(earlier))
          leaving.insert(earlier);
        else if (next > 0 && earlier != start)
          return false;
    return leaving.size() > piece.size();
  };
  for (Block *block = start->getNextNode();
       block && block->getNextNode() && block->getNumSuccessors() > 0 &&
       piece.size() < kMaxBlocks;
       block = block->getNextNode())
    if (piece.insert(block) && isClosed(block->getNextNode()))
      return piece;
  return {};
}

/// Gives the region its own constants, and an argument for each other value
/// from outside. To ask whether such a value dominates costs all the outer
/// blocks.
static SmallVector<Value> isolate(Region &region) {
  SmallVector<OpOperand *> uses;
  visitUsedValuesDefinedAbove(region, region,
                              [&](OpOperand *use) { uses.push_back(use); });
  auto builder = OpBuilder::atBlockBegin(&region.front());
  SmallVector<Value> captured;
  DenseMap<Value, Value> locals;
  for (OpOperand *use : uses) {
    Value outer = use->get();
    Value &local = locals[outer];
    if (!local && matchPattern(outer, m_Constant())) {
      local = builder.clone(*outer.getDefiningOp())->getResult(0);
    } else if (!local) {
      local = region.addArgument(outer.getType(), outer.getLoc());
      captured.push_back(outer);
    }
    use->set(local);
  }
  return captured;
}

/// Leaves `start` with the piece's ops, and a jump to the block after it.
static void liftPiece(Block *start, const Piece &piece,
                      const FrozenRewritePatternSet &patterns) {
  Block *exit = piece.back()->getNextNode();
  Operation *jump = start->getTerminator();
  IRRewriter rewriter(jump);
  Location loc = jump->getLoc();
  SmallVector<Value> escaping;
  auto note = [&](ValueRange values) {
    for (Value value : values)
      if (llvm::any_of(value.getUsers(), [&](Operation *user) {
            return !piece.contains(
                start->getParent()->findAncestorOpInRegion(*user)->getBlock());
          }))
        escaping.push_back(value);
  };
  for (Block *block : piece) {
    note(block->getArguments());
    for (Operation &op : *block)
      note(op.getResults());
  }
  auto types = llvm::to_vector(exit->getArgumentTypes());
  llvm::append_range(types, ValueRange(escaping).getTypes());
  auto scope = scf::ExecuteRegionOp::create(rewriter, loc, types);
  Region &inner = scope.getRegion();
  ValueRange results = scope.getResults();
  cf::BranchOp::create(rewriter, loc, exit, results.drop_back(escaping.size()));

  Block *first = rewriter.createBlock(&inner);
  jump->moveBefore(first, first->end());
  Block *last = rewriter.createBlock(
      &inner, inner.end(), exit->getArgumentTypes(),
      llvm::map_to_vector(exit->getArguments(),
                          std::mem_fn(&BlockArgument::getLoc)));
  for (Block *block : piece)
    block->moveBefore(last);
  for (Block &block : llvm::drop_end(inner))
    for (BlockOperand &target : block.back().getBlockOperands())
      if (target.get() == exit)
        target.set(last);
  for (auto [value, result] :
       llvm::zip(escaping, results.take_back(escaping.size())))
    value.replaceUsesWithIf(result, [&](OpOperand &use) {
      return !scope->isAncestor(use.getOwner());
    });
  auto yielded = llvm::to_vector_of<Value>(last->getArguments());
  llvm::append_range(yielded, escaping);
  scf::YieldOp::create(rewriter, loc, yielded);

  SmallVector<Value> captured = isolate(inner);
  lift(inner, patterns);
  for (auto [argument, outer] : llvm::zip(inner.getArguments(), captured))
    argument.replaceAllUsesWith(outer);
  inner.front().eraseArguments(0, captured.size());
  if (!inner.hasOneBlock())
    return;
  Operation *yield = inner.front().getTerminator();
  rewriter.inlineBlockBefore(&inner.front(), scope);
  rewriter.replaceOp(scope, yield->getOperands());
  yield->erase();
}

/// Upstream takes time by the square of a region's blocks, so each branch and
/// loop is lifted by itself, the inner ones first.
static void liftInPieces(Region &region,
                         const FrozenRewritePatternSet &patterns) {
  for (Block *start = &region.back(); start; start = start->getPrevNode())
    for (Piece piece; !(piece = findPiece(start)).empty();)
      liftPiece(start, piece, patterns);
  IRRewriter rewriter(region.getContext());
  for (Block &block : region)
    while (auto jump = dyn_cast<cf::BranchOp>(block.back())) {
      Block *next = jump.getDest();
      if (!next->getSinglePredecessor())
        break;
      auto passed = llvm::to_vector(jump.getDestOperands());
      jump.erase();
      rewriter.mergeBlocks(next, &block, passed);
    }
  if (!region.hasOneBlock())
    lift(region, patterns);
}

void foreign::structureControlFlow(ModuleOp module) {
  MLIRContext *context = module.getContext();
  // What cannot be converted stays, and the verifier says so if it matters.
  ScopedDiagnosticHandler silence(context, [](Diagnostic &) {});
  lowerAffineControl(module);

  RewritePatternSet found(context);
  scf::IfOp::getCanonicalizationPatterns(found, context);
  scf::WhileOp::getCanonicalizationPatterns(found, context);
  arith::SelectOp::getCanonicalizationPatterns(found, context);
  arith::TruncIOp::getCanonicalizationPatterns(found, context);
  arith::XOrIOp::getCanonicalizationPatterns(found, context);
  FrozenRewritePatternSet patterns(std::move(found));
  module.walk([&](Region *region) {
    if (!llvm::hasNItemsOrMore(*region, 2) ||
        !llvm::all_of(*region, [](Block &block) {
          return block.getNumSuccessors() == 0 || isJump(&block.back());
        }))
      return;
    IRRewriter rewriter(context);
    (void)eraseUnreachableBlocks(rewriter, *region);
    liftInPieces(*region, patterns);
  });
}

} // namespace dtopt
