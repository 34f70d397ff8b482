// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lowers a routine's queries of its bucket to loads from the runtime's structs.

#include "RoutinePatterns.h"

#include "dtopt-c/Backend.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt::sched {
namespace {

static_assert(static_cast<int>(BufferKind::RateFactor) == DTOPT_RATE_FACTOR &&
              static_cast<int>(BufferKind::Factor) == DTOPT_FACTOR &&
              static_cast<int>(GroupKind::Mesh) == DTOPT_MESH &&
              static_cast<int>(Flag::OneNode) == DTOPT_ONE_NODE &&
              static_cast<int>(Team::Slices) == DTOPT_TEAM_OF_SLICES);

class BucketLowerer : public RoutineValues {
public:
  using RoutineValues::RoutineValues;

  Value lower(BufferOp op, BufferOp::Adaptor in) {
    auto field = [](BufferKind kind) {
      return offsetof(dtopt_bucket, buffers) +
             static_cast<size_t>(kind) * sizeof(dtopt_list);
    };
    Value bucket = in.getBucket();
    Value address = loadPointer(bucket, field(op.getKind()));
    Value count =
        loadWord(bucket, field(op.getKind()) + offsetof(dtopt_list, count));
    if (op.getKind() == BufferKind::Factor) {
      Value noted = loadPointer(bucket, field(BufferKind::NextFactor));
      address = LLVM::SelectOp::create(builder, isSet(bucket, Flag::Scaled),
                                       noted, address);
    }
    if (op.getIndexAttr())
      address = builder.advance(address, elementOf(op),
                                times(count, op.getIndexAttr().getInt()));
    return makeBuffer(op.getType(), address, count);
  }

  Value lower(ScratchOp op, ScratchOp::Adaptor in) {
    Value layers = loadWord(in.getParts(), offsetof(dtopt_batch, count));
    Value start = loadPointer(in.getParts(), offsetof(dtopt_batch, scratch));
    Value room = loadWord(in.getParts(), offsetof(dtopt_batch, room));
    start = builder.advance(start, builder.getI8Type(),
                            times(room, op.getOffsetAttr().getInt()));
    return makeBuffer(op.getType(), start,
                      times(layers, countStaticElements(op.getType())));
  }

  Value lower(SliceOp op, SliceOp::Adaptor in) {
    Value start = addressOf(in.getSource());
    start = builder.advance(start, elementOf(op), word(in.getFirst()));
    return makeBuffer(op.getType(), start, word(in.getCount()));
  }

  Value lower(GroupOp op, GroupOp::Adaptor in) {
    return loadPointer(in.getBucket(),
                       offsetof(dtopt_bucket, groups) +
                           static_cast<size_t>(op.getKind()) * sizeof(void *));
  }

  Value lower(PositionOp op, PositionOp::Adaptor in) {
    return builder.loadField(in.getGroup(), offsetof(dtopt_group, position),
                             op.getType());
  }

  Value lower(PartsOp op, PartsOp::Adaptor in) {
    return fieldAt(in.getBucket(), op.getKind() == PartsKind::Owned
                                       ? offsetof(dtopt_bucket, owned)
                                       : offsetof(dtopt_bucket, written));
  }

  Value lower(RoundsOp, RoundsOp::Adaptor in) {
    return loadPointer(in.getParts(), offsetof(dtopt_batch, rounds));
  }

  Value lower(SpreadOp, SpreadOp::Adaptor in) {
    return loadPointer(in.getParts(), offsetof(dtopt_batch, spread));
  }

  Value lower(CountOp op, CountOp::Adaptor in) {
    return builder.loadField(in.getParts(), offsetof(dtopt_batch, count),
                             op.getType());
  }

  Value lower(SegmentsOp op, SegmentsOp::Adaptor in) {
    return builder.call("segments",
                        {in.getBucket(),
                         builder.i64(static_cast<int64_t>(op.getKind())),
                         word(in.getFirst()), word(in.getCount())},
                        builder.pointerType());
  }

  Value lower(NeighboursOp, NeighboursOp::Adaptor in) {
    return fieldAt(in.getBucket(), offsetof(dtopt_bucket, neighbours));
  }

  Value lower(QueryOp op, QueryOp::Adaptor in) {
    size_t offset = op.getWhat() == Property::Size
                        ? offsetof(dtopt_bucket, size)
                    : op.getWhat() == Property::Divisor
                        ? offsetof(dtopt_bucket, divisor)
                        : offsetof(dtopt_bucket, piece_bytes);
    return builder.loadField(in.getBucket(), offset, op.getType());
  }

  Value lower(FlagOp op, FlagOp::Adaptor in) {
    return isSet(in.getBucket(), op.getFlag());
  }

  Value lower(SetFlagOp op, SetFlagOp::Adaptor in) {
    builder.storeField(in.getBucket(), offsetOf(op.getFlag()), builder.i64(1));
    return nullptr;
  }

  Value lower(TakeTurnOp, TakeTurnOp::Adaptor in) {
    return isTrue(
        builder.call("take_turn", in.getBucket(), builder.getI64Type()));
  }

  Value lower(ForEachBatchOp op, ForEachBatchOp::Adaptor in,
              ConversionPatternRewriter &rewriter) {
    FlatSymbolRefAttr layout = op.getLayoutAttr();
    Value list =
        builder.call("batches",
                     {in.getBucket(),
                      builder.i64(layout ? lowering.numbers.at(layout.getAttr())
                                         : int64_t{DTOPT_NONE}),
                      builder.i64(op.getIdle() ? 1 : 0), word(in.getFirst()),
                      word(in.getCount())},
                     builder.pointerType());
    return loop(op, list, sizeof(dtopt_batch), rewriter, [&](Value batch) {
      return SmallVector<Value>{
          batch, counterOf(batch, op.getCounter().getType()),
          loadPointer(batch, offsetof(dtopt_batch, team))};
    });
  }

  Value lower(ForEachCounterOp op, ForEachCounterOp::Adaptor in,
              ConversionPatternRewriter &rewriter) {
    Value list =
        builder.call("counters", in.getBucket(), builder.pointerType());
    return loop(op, list, sizeof(dtopt_batch), rewriter, [&](Value batch) {
      builder.call("choose_counter", {in.getBucket(), batch});
      return SmallVector<Value>{
          counterOf(batch, op.getRegion().getArgument(0).getType())};
    });
  }

  Value lower(ForEachPieceOp op, ForEachPieceOp::Adaptor in,
              ConversionPatternRewriter &rewriter) {
    Value list = fieldAt(in.getBucket(), offsetof(dtopt_bucket, pieces));
    return loop(op, list, sizeof(dtopt_staged_piece), rewriter, [&](Value one) {
      return SmallVector<Value>{
          fieldAt(one, offsetof(dtopt_staged_piece, sent)),
          fieldAt(one, offsetof(dtopt_staged_piece, received))};
    });
  }

  Value lower(ForEachSegmentOp op, ForEachSegmentOp::Adaptor in,
              ConversionPatternRewriter &rewriter) {
    return loop(op, in.getSegments(), sizeof(dtopt_segment), rewriter,
                [&](Value one) {
                  SmallVector<Value> fields;
                  for (size_t offset : {offsetof(dtopt_segment, offset),
                                        offsetof(dtopt_segment, count),
                                        offsetof(dtopt_segment, owner)})
                    fields.push_back(
                        builder.loadField(one, offset, builder.getIndexType()));
                  return fields;
                });
  }

private:
  static size_t offsetOf(Flag flag) {
    return offsetof(dtopt_bucket, flags) +
           static_cast<size_t>(flag) * sizeof(int64_t);
  }
  Value isTrue(Value word) {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, word,
                                 builder.i64(0));
  }
  Value isSet(Value bucket, Flag flag) {
    return isTrue(loadWord(bucket, offsetOf(flag)));
  }
  Value counterOf(Value batch, Type type) {
    Value address = loadPointer(batch, offsetof(dtopt_batch, counter));
    return makeBuffer(type, address, builder.i64(1));
  }

  /// Moves the op's region into a loop over a dtopt_list.
  Value loop(Operation *op, Value list, int64_t itemBytes,
             ConversionPatternRewriter &rewriter,
             function_ref<SmallVector<Value>(Value item)> argumentsFor) {
    Value items = loadPointer(list, offsetof(dtopt_list, items));
    Value count = loadWord(list, offsetof(dtopt_list, count));
    Value first = builder.i64(0), step = builder.i64(1);
    auto each = scf::ForOp::create(builder, first, count, step);
    keepAsWritten(each);
    builder.setInsertionPointToStart(each.getBody());
    SmallVector<Value> arguments = argumentsFor(builder.advance(
        items, builder.getI8Type(), times(each.getInductionVar(), itemBytes)));
    rewriter.inlineBlockBefore(&op->getRegion(0).front(),
                               each.getBody()->getTerminator(), arguments);
    return nullptr;
  }
};

} // namespace
} // namespace dtopt::sched

std::unique_ptr<dtopt::RoutineValues>
dtopt::addBucketPatterns(RewritePatternSet &patterns,
                         const TypeConverter &types, Lowering &lowering) {
  auto lowerer = std::make_unique<sched::BucketLowerer>(lowering);
  addPatterns<
      sched::BufferOp, sched::ScratchOp, sched::SliceOp, sched::GroupOp,
      sched::PositionOp, sched::PartsOp, sched::RoundsOp, sched::SpreadOp,
      sched::CountOp, sched::SegmentsOp, sched::NeighboursOp, sched::QueryOp,
      sched::FlagOp, sched::SetFlagOp, sched::TakeTurnOp, sched::ForEachBatchOp,
      sched::ForEachCounterOp, sched::ForEachPieceOp, sched::ForEachSegmentOp>(
      patterns, types, *lowerer);
  return lowerer;
}
