// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A bucket's matrices have few owners, but its equal shards use every link. So
// it is reduce-scattered and all-gathered as a flat bucket is, and an
// all-to-all moves the data between its shards and its owners.

#include "Rewriting.h"

#include "dtopt/Scheduling/Passes.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_SHARDMATRICESPASS
#include "dtopt/Scheduling/Passes.h.inc"

namespace sched {
namespace {

/// Only co-owners have anything to add then.
bool isAlone(ReduceScatterVOp op) { return op.getSizes()[0] == 1; }
bool isAlone(AllGatherVOp) { return false; }

template <typename Op>
struct ThroughShards : RoutinePattern<Op> {
  using RoutinePattern<Op>::RoutinePattern;

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    if (op.getEven() || isAlone(op) || this->target.device != DeviceKind::Cuda)
      return rewriter.notifyMatchFailure(op, "its segments can stay");
    RoutineBuilder builder(this->library, op, rewriter.getListener());
    auto allToAll = [&] {
      builder.run<AllToAllVOp>(op.getBuffer(), builder.bucket(), op.getGroup());
    };
    constexpr bool kSums = std::is_same_v<Op, ReduceScatterVOp>;
    auto async = AsyncOp::create(builder);
    builder.fill(async, [&](ValueRange) {
      if (!kSums)
        allToAll();
      auto even = cast<Op>(builder.clone(*op));
      even.setEven(true);
      WaitOp::create(builder, even);
      if (kSums)
        allToAll();
    });
    rewriter.replaceOp(op, async);
    return success();
  }
};

struct ShardMatrices : impl::ShardMatricesPassBase<ShardMatrices> {
  void runOnOperation() override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    rewriteRoutines<ThroughShards<ReduceScatterVOp>,
                    ThroughShards<AllGatherVOp>>(getOperation());
  }
};

} // namespace
} // namespace sched
} // namespace dtopt
