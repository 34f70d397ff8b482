// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Each collective, GEMM and launch of a routine is one call of the runtime.

#include "Kernels/Kernel.h"
#include "RoutinePatterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace dtopt::sched {
namespace {

class WorkLowerer : public RoutineValues {
public:
  using RoutineValues::RoutineValues;

  Value lower(ReduceScatterVOp op, ReduceScatterVOp::Adaptor in) {
    return exchange(DTOPT_REDUCE_SCATTER, op, in, in.getCoOwners());
  }
  Value lower(AllGatherVOp op, AllGatherVOp::Adaptor in) {
    return exchange(DTOPT_ALL_GATHER, op, in, Value());
  }
  Value lower(AllToAllVOp op, AllToAllVOp::Adaptor in) {
    return builder.call(
        "all_to_all_v",
        {in.getBucket(), builder.i64(static_cast<int64_t>(op.getKind()))},
        builder.getI64Type());
  }
  Value lower(AllReduceOp op, AllReduceOp::Adaptor in) {
    return collective(DTOPT_ALL_REDUCE, op.getBuffer(), in.getBuffer(),
                      in.getBuffer(), in.getGroup());
  }
  Value lower(AllGatherOp op, AllGatherOp::Adaptor in) {
    return collective(DTOPT_ALL_GATHER, op.getInput(), in.getInput(),
                      in.getOutput(), in.getGroup());
  }
  Value lower(AllToAllOp op, AllToAllOp::Adaptor in) {
    return collective(DTOPT_ALL_TO_ALL, op.getInput(), in.getInput(),
                      in.getOutput(), in.getGroup());
  }
  Value lower(BarrierOp, BarrierOp::Adaptor in) {
    return builder.call("barrier", in.getGroup(), builder.getI64Type());
  }
  Value lower(AsyncOp op, AsyncOp::Adaptor,
              ConversionPatternRewriter &rewriter) {
    builder.call("begin_async");
    rewriter.inlineBlockBefore(op.getBody(), op);
    return builder.call("end_async", {}, builder.getI64Type());
  }
  Value lower(WaitOp, WaitOp::Adaptor in) {
    return builder.call("wait", in.getFuture());
  }
  Value lower(KeepOp op, KeepOp::Adaptor in) {
    return builder.call("keep",
                        {in.getFuture(), in.getBucket(),
                         builder.i64(static_cast<int64_t>(op.getKind()))});
  }

  Value lower(ZeroOp op, ZeroOp::Adaptor in) {
    return builder.call("zero",
                        {addressOf(in.getBuffer()),
                         times(sizeOf(in.getBuffer(), op.getBuffer()),
                               dtopt::bytesOf(elementOf(op.getBuffer())))});
  }

  Value lower(GemmOp op, GemmOp::Adaptor in) {
    MemRefType output = op.getOutput().getType();
    int64_t flags =
        (op.getTransposeLeft() ? DTOPT_TRANSPOSE_LEFT : 0) |
        (op.getTransposeRight() ? DTOPT_TRANSPOSE_RIGHT : 0) |
        (op.getSymmetric() == Symmetry::Operands ? DTOPT_SYMMETRIC_OPERANDS
                                                 : 0) |
        (op.getSymmetric() == Symmetry::Result ? DTOPT_SYMMETRIC_RESULT : 0) |
        (op.getLower() ? DTOPT_LOWER : 0);
    auto real = [&](const APFloat &value) -> Value {
      return arith::ConstantFloatOp::create(builder, builder.getF64Type(),
                                            value);
    };
    return builder.call(
        "multiply",
        {countMatrices(in.getOutput(), op.getOutput()),
         builder.i64(output.getDimSize(2)), builder.i64(output.getDimSize(3)),
         builder.i64(
             op.getLeft().getType().getDimSize(op.getTransposeLeft() ? 2 : 3)),
         addressOf(in.getLeft()), addressOf(in.getRight()),
         addressOf(in.getAddend()), addressOf(in.getOutput()),
         builder.i64(flags), real(op.getAlpha()), real(op.getBeta()),
         dtypeOf(output.getElementType()),
         dtypeOf(op.getPrecision().value_or(
             cast<FloatType>(output.getElementType())))});
  }

  Value lower(MirrorOp op, MirrorOp::Adaptor in) {
    MemRefType type = op.getMatrices().getType();
    Value count = countMatrices(in.getMatrices(), op.getMatrices());
    Value side = builder.i64(type.getDimSize(2));
    Value strip =
        builder.call("strip_rows", {count, side}, builder.getI64Type());
    Value isWhole =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, strip, side);
    Value tiles =
        builder.i64(llvm::divideCeilSigned(type.getDimSize(2), kMirrorTile));
    Value depth =
        arith::SelectOp::create(builder, isWhole, builder.i64(0), count);
    return launch("launch_grid", lowering.mirrors.at(type.getElementType()),
                  {tiles, tiles, depth},
                  {addressOf(in.getMatrices()), count, side, strip});
  }

  Value lower(LaunchOp op, LaunchOp::Adaptor in) {
    auto kernel = cast<KernelOp>(builder.lookUpSymbol(op.getKernel()));
    SmallVector<Value> words = leadingWords(op, in, kernel.getDomain());
    for (auto [written, given] :
         llvm::zip(op.getArguments(), in.getArguments()))
      words.push_back(isa<MemRefType>(written.getType()) ? addressOf(given)
                                                         : given);
    int64_t number = lowering.numbers.at(kernel.getSymNameAttr());
    Value one = builder.i64(1);
    if (kernel.getDomain() == Domain::Flat || op.getLength()) {
      bool isFlat = !op.getLength();
      bool hasTotals = !kernel.getOps<AccumulateOp>().empty();
      return launch(
          "launch_rows", number,
          {words[Matrices],
           isFlat ? loadWord(in.getParts(), offsetof(dtopt_batch, longest))
                  : words[Width],
           builder.i64(hasTotals ? kMaxPartials : kMaxGridSide)},
          words);
    }
    if (kernel.getDomain() == Domain::Once)
      return launch("launch_grid", number, {one, one, one}, words);
    std::optional<ArrayRef<int64_t>> grid = op.getGrid();
    return launch("launch_grid", number,
                  {grid ? builder.i64((*grid)[0]) : one,
                   grid ? builder.i64((*grid)[1]) : one, words[Matrices]},
                  words);
  }

private:
  template <typename Op>
  Value exchange(int64_t kind, Op op, typename Op::Adaptor in, Value coOwners) {
    return builder.call("exchange",
                        {builder.i64(kind), addressOf(in.getBuffer()),
                         dtypeOf(elementOf(op.getBuffer())),
                         dtypeOf(op.getWire()), in.getSegments(), in.getGroup(),
                         coOwners ? coOwners : null()},
                        builder.getI64Type());
  }

  Value collective(int64_t kind, Value written, Value input, Value output,
                   Value group) {
    return builder.call("collective",
                        {builder.i64(kind), addressOf(input), addressOf(output),
                         dtypeOf(elementOf(written)), sizeOf(input, written),
                         group},
                        builder.getI64Type());
  }

  Value countMatrices(Value buffer, Value written) {
    ArrayRef<int64_t> shape = cast<MemRefType>(written.getType()).getShape();
    Value elements = sizeOf(buffer, written);
    return arith::DivUIOp::create(builder, elements,
                                  builder.i64(shape[2] * shape[3]));
  }

  SmallVector<Value> leadingWords(LaunchOp op, LaunchOp::Adaptor in,
                                  Domain domain) {
    if (domain == Domain::Once)
      return {};
    Value parts = in.getParts();
    SmallVector<Value> words = {
        parts ? loadPointer(parts, offsetof(dtopt_batch, parts)) : null(),
        parts ? loadWord(parts, offsetof(dtopt_batch, count)) : builder.i64(1)};
    if (domain == Domain::Flat)
      return words;
    if (std::optional<ArrayRef<int64_t>> shape = op.getShape()) {
      words[Matrices] = times(words[Matrices], shape->front());
      for (int64_t size : *shape)
        words.push_back(builder.i64(size));
    } else {
      words.append({builder.i64(1), builder.i64(1), word(in.getLength())});
    }
    if (domain == Domain::Dense)
      return words;
    auto tiles =
        cast<TilesOp>(builder.lookUpSymbol(op.getTilesAttr().getValue()));
    Value before =
        times(word(in.getMember(), 0),
              std::ssize(tiles.getTable()) / tiles.getMembersAttr().getInt());
    before = arith::AddIOp::create(
        builder, before,
        builder.i64(lowering.numbers.at(tiles.getSymNameAttr())));
    Value tables = loadPointer(parts, offsetof(dtopt_batch, tables));
    words.append({builder.advance(tables, builder.getI64Type(), before),
                  builder.i64(tiles.getTilesPerBlock()),
                  builder.i64(tiles.getLocalAttr().getInt())});
    return words;
  }

  Value launch(StringRef function, int64_t kernel, ValueRange grid,
               ValueRange words) {
    Value array;
    {
      // Outside any loop, so that the stack does not grow.
      OpBuilder::InsertionGuard guard(builder);
      Operation *parent = builder.getBlock()->getParentOp();
      auto routine = isa<func::FuncOp>(parent)
                         ? cast<func::FuncOp>(parent)
                         : parent->getParentOfType<func::FuncOp>();
      builder.setInsertionPointToStart(&routine.front());
      array = LLVM::AllocaOp::create(builder, builder.pointerType(),
                                     builder.getI64Type(),
                                     builder.i64(std::ssize(words)));
    }
    for (auto [index, value] : llvm::enumerate(words))
      builder.storeField(array, index * sizeof(int64_t), value);
    SmallVector<Value> arguments = {builder.i64(kernel)};
    llvm::append_range(arguments, grid);
    arguments.append({array, builder.i64(std::ssize(words))});
    return builder.call(function, arguments);
  }
};

} // namespace
} // namespace dtopt::sched

std::unique_ptr<dtopt::RoutineValues>
dtopt::addWorkPatterns(RewritePatternSet &patterns, const TypeConverter &types,
                       Lowering &lowering) {
  auto lowerer = std::make_unique<sched::WorkLowerer>(lowering);
  addPatterns<sched::ReduceScatterVOp, sched::AllGatherVOp, sched::AllToAllVOp,
              sched::AllReduceOp, sched::AllGatherOp, sched::AllToAllOp,
              sched::BarrierOp, sched::AsyncOp, sched::WaitOp, sched::KeepOp,
              sched::ZeroOp, sched::GemmOp, sched::MirrorOp, sched::LaunchOp>(
      patterns, types, *lowerer);
  return lowerer;
}
