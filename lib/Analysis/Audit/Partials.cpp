// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What a team's members have computed apart is combined exactly once before it
// is read. So a collective that all of them drop, or repeat, is found.

#include "Routines.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt::audit {
namespace {

/// What a view of scratch memory holds.
enum class Content : uint8_t {
  Nothing,
  /// All of a value, equal on all members.
  Whole,
  Rows,
  Columns,
  /// A slice that is cut both ways.
  Rectangles,
  PartialSums,
  PartialExtremes,
  Gathered,
  /// Results that an owner has parted into slices, for their holders.
  Parted,
};

StringRef describe(Content content) {
  static constexpr std::array kNames = {"nothing yet",
                                        "a whole value",
                                        "a member's rows",
                                        "a member's columns",
                                        "a member's rectangles",
                                        "a member's part of a sum",
                                        "a member's own extremes",
                                        "all members' pieces",
                                        "results for all members"};
  return kNames[static_cast<size_t>(content)];
}

Content transposedIf(Content content, bool transposes) {
  if (transposes && (content == Content::Rows || content == Content::Columns))
    return content == Content::Rows ? Content::Columns : Content::Rows;
  return content;
}

/// What a member's own tiles are.
Content contentOfTiles(const LayerLoop &loop) {
  if (loop.members == 1 || loop.param.op->hasAttr(attr::kInPlace))
    return Content::Whole;
  std::optional<int64_t> side = loop.param.matrix.slicedSide();
  if (cutOf(loop.param) > 1 || side == 0)
    return Content::Rows;
  return side ? Content::Columns : Content::Rectangles;
}

class PartialsChecker {
public:
  explicit PartialsChecker(const LayerLoop &loop)
      : loop(loop), own(contentOfTiles(loop)) {}

  LogicalResult follow(Region &region) {
    for (Operation &op : region.getOps())
      if (failed(pass(&op)))
        return failure();
    return success();
  }

private:
  Content &at(Value buffer) { return contents[rootOf(buffer)]; }

  LogicalResult need(Operation *op, Value buffer, ArrayRef<Content> allowed) {
    bool isLower = lower.contains(rootOf(buffer));
    if (!isLower && llvm::is_contained(allowed, at(buffer)))
      return success();
    return fault(op, DiagId::AuditMatrix)
           << "this " << op->getName().stripDialect() << " needs "
           << describe(allowed.front()) << " of " << nameOf(loop.param)
           << ", but gets "
           << (isLower ? "a product that is not mirrored"
                       : describe(at(buffer)));
  }

  /// The op turns `input`, which must hold `from`, into `to` in `output`.
  LogicalResult move(Operation *op, Value input, ArrayRef<Content> from,
                     Value output, Content to) {
    if (failed(need(op, input, from)))
      return failure();
    at(output) = to;
    return success();
  }

  LogicalResult pass(Operation *op) {
    if (isa<sched::CollectiveOpInterface, sched::GemmOp, sched::MirrorOp,
            sched::OrthogonalizeOp>(op) &&
        (op->getParentOp() != loop.op ||
         llvm::any_of(op->getOperands(), [](Value operand) {
           return isa<MemRefType>(operand.getType()) &&
                  (operand.getDefiningOp<sched::SliceOp>() ||
                   !rootOf(operand).getDefiningOp<sched::ScratchOp>());
         })))
      return fault(op, DiagId::AuditMatrix)
             << "this " << op->getName().stripDialect()
             << " must work on whole views of scratch memory, once for a batch";
    if (auto collective = dyn_cast<sched::CollectiveOpInterface>(op);
        collective && !isa<sched::AllGatherOp>(op) &&
        collective.getGroup().getDefiningOp<sched::SpreadOp>())
      return fault(op, DiagId::AuditMatrix)
             << "co-owners have other layers, and can only gather them";
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](sched::LaunchOp launch) { return passLaunch(launch); })
        .Case([&](sched::GemmOp gemm) { return passGemm(gemm); })
        .Case([&](sched::MirrorOp mirror) {
          lower.erase(rootOf(mirror.getMatrices()));
          return success();
        })
        .Case([&](sched::ZeroOp zero) {
          started.insert(zero.getBuffer());
          // The sums of a stage share a view.
          if (!zero.getBuffer().getDefiningOp<sched::SliceOp>() ||
              at(zero.getBuffer()) == Content::Nothing)
            at(zero.getBuffer()) = Content::Whole;
          return success();
        })
        .Case([&](sched::AllReduceOp sum) {
          return move(op, sum.getBuffer(), Content::PartialSums,
                      sum.getBuffer(), Content::Whole);
        })
        .Case([&](sched::AllGatherOp gather) { return passGather(gather); })
        .Case(
            [&](sched::AllToAllOp allToAll) { return passAllToAll(allToAll); })
        .Case([&](sched::OrthogonalizeOp iteration) {
          Content needed = !iteration.getTeam()  ? Content::Whole
                           : iteration.getWide() ? Content::Columns
                                                 : Content::Rows;
          return move(op, iteration.getInput(), needed, iteration.getSpare(),
                      needed);
        })
        .Case([&](scf::ForOp rounds) { return follow(rounds.getRegion()); })
        .Default([&](Operation *) -> LogicalResult {
          if (op->getNumRegions() == 0 &&
              !isa<sched::CollectiveOpInterface>(op))
            return success();
          return fault(op, DiagId::AuditRoutine)
                 << "the audit cannot follow this " << op->getName()
                 << " in a batch";
        });
  }

  LogicalResult passGather(sched::AllGatherOp op) {
    if (op.getGroup().getDefiningOp<sched::SpreadOp>())
      return move(op, op.getInput(), own, op.getOutput(), own);
    return move(op, op.getInput(), {own, Content::PartialExtremes},
                op.getOutput(), Content::Gathered);
  }

  /// What has been sent is gone, so that results which never return are missed.
  LogicalResult passAllToAll(sched::AllToAllOp op) {
    Content sent = at(op.getInput());
    LogicalResult result =
        goesToOwners(loop.param)
            ? move(op, op.getInput(), {own, Content::Parted}, op.getOutput(),
                   sent == own ? Content::Gathered : own)
            : move(op, op.getInput(), {Content::Rows, Content::Columns},
                   op.getOutput(), transposedIf(sent, true));
    at(op.getInput()) = Content::Nothing;
    return result;
  }

  /// Whether it copies the run of a view that falls to this co-owner.
  static bool takesShare(sched::LaunchOp launch, ArrayRef<Use> uses) {
    if (uses.size() != 2 || !isa<sched::LoadOp>(uses[0].op) ||
        !isa<sched::StoreOp>(uses[1].op))
      return false;
    auto run = uses[0].buffer.getDefiningOp<sched::SliceOp>();
    auto first = run ? run.getFirst().getDefiningOp<arith::MulIOp>() : nullptr;
    auto position =
        first ? first.getLhs().getDefiningOp<sched::PositionOp>() : nullptr;
    return position && position.getGroup().getDefiningOp<sched::SpreadOp>() &&
           first.getRhs() == run.getCount() &&
           launch.getLength() == run.getCount();
  }

  LogicalResult passGemm(sched::GemmOp gemm) {
    for (Value operand : {gemm.getLeft(), gemm.getRight()})
      if (failed(need(gemm, operand,
                      {Content::Whole, Content::Rows, Content::Columns})))
        return failure();
    Content left = transposedIf(at(gemm.getLeft()), gemm.getTransposeLeft());
    Content right = transposedIf(at(gemm.getRight()), gemm.getTransposeRight());
    Content result = left == Content::Columns    ? Content::PartialSums
                     : left == Content::Rows     ? left
                     : right == Content::Columns ? right
                                                 : Content::Whole;
    Content needed = left == Content::Columns ? Content::Rows
                     : left == Content::Rows  ? Content::Whole
                                              : result;
    if (failed(need(gemm, gemm.getRight(),
                    transposedIf(needed, gemm.getTransposeRight()))) ||
        (gemm.getAddend() && failed(need(gemm, gemm.getAddend(), result))))
      return failure();
    at(gemm.getOutput()) = result;
    if (gemm.getLower())
      lower.insert(rootOf(gemm.getOutput()));
    return success();
  }

  /// Whether the launch runs once for each member, and reads their pieces.
  bool joins(sched::LaunchOp launch, ArrayRef<Use> uses) {
    auto rounds = dyn_cast<scf::ForOp>(launch->getParentOp());
    if (!rounds || llvm::none_of(uses, [&](const Use &use) {
          return at(use.buffer) == Content::Gathered;
        }))
      return false;
    auto round = loop.rangeOf(rounds.getInductionVar(), 1),
         step = loop.rangeOf(rounds.getStep(), 1);
    return round && step && round->second / step->first + 1 == loop.members;
  }

  LogicalResult passLaunch(sched::LaunchOp launch) {
    auto uses = llvm::filter_to_vector(
        loop.schedule.usesOf(launch), [](const Use &use) {
          return rootOf(use.buffer).getDefiningOp<sched::ScratchOp>();
        });
    if (takesShare(launch, uses)) {
      LogicalResult result =
          move(launch, uses[0].buffer, own, uses[1].buffer, own);
      at(uses[0].buffer) = Content::Nothing;
      return result;
    }
    bool isJoin = joins(launch, uses);
    // Whether what it computes differs among the members.
    bool isApart = launch.getTiles() && loop.members > 1 && !isJoin;
    for (const Use &use : uses) {
      Content held = at(use.buffer);
      bool isPartial =
          held == Content::PartialSums || held == Content::PartialExtremes;
      if (isa<sched::StoreOp>(use.op)) {
        bool isParted = isJoin && use.access == sched::Access::Local;
        at(use.buffer) = isApart    ? own
                         : isParted ? Content::Parted
                                    : Content::Whole;
        started.insert(use.buffer);
      } else if (auto total = dyn_cast<sched::AccumulateOp>(use.op)) {
        if (use.access != sched::Access::Matrix && !started.erase(use.buffer))
          return fault(launch, DiagId::AuditMatrix)
                 << "this launch accumulates into totals that were not reset";
        bool isSum = total.getCombiner() == sched::Combiner::Sum ||
                     total.getCombiner() == sched::Combiner::SumSquares;
        at(use.buffer) = !isApart ? Content::Whole
                         : isSum  ? Content::PartialSums
                                  : Content::PartialExtremes;
      } else if (isPartial && !launch.getTiles() &&
                 llvm::all_of(use.op->getUsers(),
                              llvm::IsaPred<sched::AccumulateOp>)) {
        // It adds up what the blocks of a grid have left.
        isApart = true;
      } else if ((!isJoin || (held != Content::Gathered &&
                              held != Content::PartialExtremes)) &&
                 failed(need(launch, use.buffer,
                             use.access == sched::Access::Local
                                 ? own
                                 : Content::Whole))) {
        return failure();
      }
    }
    return success();
  }

  const LayerLoop &loop;
  const Content own;
  DenseMap<Value, Content> contents;
  /// Symmetric GEMM results that are not mirrored yet, and totals that have a
  /// first value.
  DenseSet<Value> lower, started;
};

} // namespace

LogicalResult checkPartials(const LayerLoop &loop) {
  return PartialsChecker(loop).follow(loop.op->getRegion(0));
}

} // namespace dtopt::audit
