// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Rewrites a 16-bit reduce-scatter so that it rounds only once.
//
// Each rank gathers all terms of one slice by an all-to-all, which moves the
// bytes of a reduce-scatter, and adds them in f32. dtopt/Support/ExactSum.h has
// the room that this takes.

#include "Rewriting.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Scheduling/Passes.h"
#include "dtopt/Support/Alignment.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_EXPANDEXACTSUMSPASS
#include "dtopt/Scheduling/Passes.h.inc"

namespace sched {
namespace {

/// The members of a group divide some of the gradients among them.
class Division {
public:
  Division(RoutineBuilder &builder, Value gradients, Value first, Value count,
           Value group, int64_t members)
      : builder(builder), group(group), members(members) {
    each = builder.times(
        arith::CeilDivUIOp::create(builder, count,
                                   builder.index(members * kShardAlignment)),
        kShardAlignment);
    all = builder.slice(gradients, first, builder.times(each, members));
    Value before = arith::MulIOp::create(
        builder, PositionOp::create(builder, group), each);
    ownFirst = arith::AddIOp::create(builder, first, before);
    own = builder.slice(gradients, ownFirst, each);
  }

  void addUp() const {
    if (members == 1)
      return;
    Type type = elementTypeOf(own);
    Value room = builder.buffer(BufferKind::Terms, type);
    Value start = builder.index(0);
    Value terms = builder.slice(room, start, builder.times(each, members));
    builder.run<AllToAllOp>(all, terms, group);
    KernelBuilder kernel(builder, "add_terms." + printToString(type),
                         Domain::Dense);
    Value term = kernel.element(terms, Access::Whole);
    kernel.store(SumRowsOp::create(kernel, arithmeticTypeFor(type), term,
                                   kernel.pass(builder.index(members))),
                 own, Access::Whole);
    kernel.launchFor(each);
  }

  void gather() const {
    if (members > 1)
      builder.run<AllGatherOp>(own, all, group);
  }

  Value each, ownFirst;

private:
  RoutineBuilder &builder;
  Value group;
  int64_t members;
  Value all, own;
};

struct SumByAllToAll : RoutinePattern<ReduceScatterVOp> {
  using RoutinePattern::RoutinePattern;

  LogicalResult matchAndRewrite(ReduceScatterVOp op,
                                PatternRewriter &rewriter) const override {
    ArrayRef<int64_t> sizes = op.getSizes();
    if (!target.sumsByAllToAll(op.getWire(), std::max(sizes[0], sizes[1])))
      return rewriter.notifyMatchFailure(op, "the library rounds once");
    RoutineBuilder builder(library, op, rewriter.getListener());
    auto async = AsyncOp::create(builder);
    builder.fill(async, [&](ValueRange) {
      Value start = builder.index(0);
      Division slices(builder, op.getBuffer(), start,
                      builder.query(Property::Size), op.getGroup(), sizes[0]);
      slices.addUp();
      if (op.getCoOwners()) {
        // These may run into the next slice, which this rank no longer needs.
        Division pieces(builder, op.getBuffer(), slices.ownFirst, slices.each,
                        op.getCoOwners(), sizes[1]);
        pieces.addUp();
        pieces.gather();
      }
      if (!op.getEven() && sizes[0] > 1)
        builder.run<AllToAllVOp>(op.getBuffer(), builder.bucket(),
                                 op.getGroup());
    });
    Operation *segments = op.getSegments().getDefiningOp();
    rewriter.replaceOp(op, async);
    if (segments && segments->use_empty())
      rewriter.eraseOp(segments);
    return success();
  }
};

struct ExpandExactSums : impl::ExpandExactSumsPassBase<ExpandExactSums> {
  void runOnOperation() override {
    markAnalysesPreserved<ModuleInfoAnalysis, PlanAnalysis>();
    rewriteRoutines<SumByAllToAll>(getOperation());
  }
};

} // namespace
} // namespace sched
} // namespace dtopt
