// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns an exchange in `shard` into work within each node and an exchange
// across them. A barrier on each side keeps a rank's work in its neighbours'
// buffers apart from their own.

#include "Rewriting.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Scheduling/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_SHAREMEMORYPASS
#include "dtopt/Scheduling/Passes.h.inc"

namespace sched {
namespace {

/// Builds `body` for each segment that this rank exchanges for its node.
void forEachNodeSegment(RoutineBuilder &builder, Value buffer,
                        function_ref<void(Value run, Value count)> body) {
  builder.fill(ForEachSegmentOp::create(
                   builder, builder.segments(GroupKind::AcrossNodes)),
               [&](ValueRange segment) {
                 body(builder.slice(buffer, segment[0], segment[1]),
                      segment[1]);
               });
}

void workInNode(RoutineBuilder &builder, Value buffer, StringRef name,
                function_ref<void(KernelBuilder &, Value run)> body) {
  Value node = builder.group(GroupKind::Node);
  builder.run<BarrierOp>(node);
  forEachNodeSegment(builder, buffer, [&](Value run, Value count) {
    KernelBuilder kernel(
        builder, name + "." + printToString(elementTypeOf(run)), Domain::Dense);
    body(kernel, run);
    kernel.launchFor(count);
  });
  builder.run<BarrierOp>(node);
}

/// Fails unless the op exchanges all of its bucket in `shard`.
template <typename Op>
LogicalResult routeAcrossNodes(Op op, PatternRewriter &rewriter) {
  auto segments = op.getSegments().template getDefiningOp<SegmentsOp>();
  auto group = op.getGroup().template getDefiningOp<GroupOp>();
  if (!segments || segments.getKind() != GroupKind::Shard ||
      segments.getFirst() || !segments->hasOneUse() || !group ||
      !group->hasOneUse())
    return rewriter.notifyMatchFailure(op, "not a whole bucket's exchange");
  rewriter.modifyOpInPlace(segments,
                           [&] { segments.setKind(GroupKind::AcrossNodes); });
  rewriter.modifyOpInPlace(group,
                           [&] { group.setKind(GroupKind::AcrossNodes); });
  return success();
}

struct SumInNodeFirst : RoutinePattern<ReduceScatterVOp> {
  using RoutinePattern::RoutinePattern;

  LogicalResult matchAndRewrite(ReduceScatterVOp op,
                                PatternRewriter &rewriter) const override {
    if (op.getSizes()[0] == 1 || failed(routeAcrossNodes(op, rewriter)))
      return failure();
    RoutineBuilder builder(library, op, rewriter.getListener());
    builder.when(builder.flag(Flag::SharesMemory), [&] {
      workInNode(builder, op.getBuffer(), "take_gradients",
                 [](KernelBuilder &kernel, Value run) {
                   kernel.store(kernel.take(run, Access::Whole), run,
                                Access::Whole);
                 });
    });
    return success();
  }
};

/// `End` keeps the all-gather's future, or waits for it.
template <typename End>
struct GatherInNodeLast : RoutinePattern<End> {
  using RoutinePattern<End>::RoutinePattern;

  LogicalResult matchAndRewrite(End end,
                                PatternRewriter &rewriter) const override {
    auto op = end.getFuture().template getDefiningOp<AllGatherVOp>();
    if (!op || failed(routeAcrossNodes(op, rewriter)))
      return failure();
    RoutineBuilder builder(this->library, end, rewriter.getListener());
    auto write = [&](KernelBuilder &kernel, Value run) {
      kernel.store(kernel.load(run, Access::Whole, elementTypeOf(run)), run,
                   Access::Whole,
                   NeighboursOp::create(builder, builder.bucket()));
    };
    builder.when(
        builder.flag(Flag::SharesMemory),
        [&] {
          WaitOp::create(builder, op.getFuture());
          workInNode(builder, op.getBuffer(), "write_neighbours", write);
        },
        [&] { builder.clone(*end); });
    rewriter.eraseOp(end);
    return success();
  }
};

/// Neighbours have zeroed what they took.
struct ZeroWhatIsLeft : RoutinePattern<ZeroOp> {
  using RoutinePattern::RoutinePattern;

  LogicalResult matchAndRewrite(ZeroOp op,
                                PatternRewriter &rewriter) const override {
    if (!op.getSummed())
      return failure();
    RoutineBuilder builder(library, op, rewriter.getListener());
    Value isSynced = builder.flag(Flag::Synced);
    Value isSummed =
        arith::OrIOp::create(builder, isSynced, builder.flag(Flag::Begun));
    auto zero = [&](Value run, Value = {}) { ZeroOp::create(builder, run); };
    builder.when(
        arith::AndIOp::create(builder, isSummed,
                              builder.flag(Flag::SharesMemory)),
        [&] { forEachNodeSegment(builder, op.getBuffer(), zero); },
        [&] { zero(op.getBuffer()); });
    rewriter.eraseOp(op);
    return success();
  }
};

struct ShareMemory : impl::ShareMemoryPassBase<ShareMemory> {
  void runOnOperation() override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    if (sharesMemory(getOperation()))
      rewriteRoutines<SumInNodeFirst, GatherInNodeLast<KeepOp>,
                      GatherInNodeLast<WaitOp>, ZeroWhatIsLeft>(getOperation());
  }
};

} // namespace
} // namespace sched
} // namespace dtopt
