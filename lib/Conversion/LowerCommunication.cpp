#include "Lowering.h"

#include "dtopt/Transforms/Legalization.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace dtopt {
namespace {

template <auto Ours, auto Runtimes>
constexpr bool kSameCode = static_cast<int>(Ours) == static_cast<int>(Runtimes);

static_assert(kSameCode<TransferKind::Send, DTOPT_SEND> &&
              kSameCode<TransferKind::Recv, DTOPT_RECV> &&
              kSameCode<TransferKind::AllReduce, DTOPT_ALL_REDUCE> &&
              kSameCode<TransferKind::Reduce, DTOPT_REDUCE> &&
              kSameCode<TransferKind::Broadcast, DTOPT_BROADCAST> &&
              kSameCode<TransferKind::AllGather, DTOPT_ALL_GATHER> &&
              kSameCode<TransferKind::ReduceScatter, DTOPT_REDUCE_SCATTER> &&
              kSameCode<TransferKind::AllToAll, DTOPT_ALL_TO_ALL> &&
              kSameCode<TransferKind::Barrier, DTOPT_BARRIER>);
static_assert(kSameCode<Reduction::Sum, DTOPT_SUM> &&
              kSameCode<Reduction::Mean, DTOPT_MEAN> &&
              kSameCode<Reduction::Prod, DTOPT_PROD> &&
              kSameCode<Reduction::Min, DTOPT_MIN> &&
              kSameCode<Reduction::Max, DTOPT_MAX>);

void addTransfer(Lowering &lowering, Value batch, CommunicationOpInterface op) {
  RuntimeBuilder &builder = lowering.builder;
  builder.setLoc(op.getLoc());
  Transfer transfer = op.getTransfer();
  RankedTensorType type = transfer.getType();
  Value peer;
  if (auto position = dyn_cast_if_present<Value>(transfer.peer))
    peer = arith::IndexCastOp::create(builder, builder.getI64Type(), position);
  else
    peer = builder.i64(
        integerOf(dyn_cast_if_present<Attribute>(transfer.peer)).value_or(0));
  auto [written, wire] = findWires(lowering.plan, op)
                             .value_or(std::pair<Wire, Wire>(
                                 {builder.getI8Type()}, {builder.getI8Type()}));
  int64_t count = type ? type.getNumElements() : 0;
  // What is only moved keeps its bits, and fills whole elements of the wire.
  if (!wire.reduction)
    count = llvm::divideCeilSigned(count * bytesOf(written.type),
                                   bytesOf(wire.type));
  Value input = transfer.input;
  if (wire.reduction && wire.type != written.type)
    input = encode(builder, input, wire);
  Value buffer = builder.call(
      "batch_add",
      {batch, builder.i64(static_cast<int64_t>(transfer.kind)),
       builder.i64(lowering.model.findGroup(transfer.group)->index), peer,
       builder.i64(
           static_cast<int64_t>(wire.reduction.value_or(Reduction::Sum))),
       builder.i64(dtypeWord(wire.type)), builder.i64(count)},
      builder.pointerType());
  if (input)
    builder.copyTo(buffer, input);
}

void yield(Lowering &lowering, Value batch, int64_t transfer, Value result) {
  RuntimeBuilder &builder = lowering.builder;
  auto type = cast<RankedTensorType>(result.getType());
  auto [written, wire] = *findWires(lowering.plan, result.getDefiningOp());
  int64_t decoder = wire.reduction && wire != written
                        ? buildDecoder(lowering, type, *written.reduction, wire)
                        : DTOPT_NONE;
  builder.call("batch_yield",
               {batch, builder.i64(transfer), builder.i64(decoder),
                builder.i64(type.getNumElements() * bytesOf(written.type))});
}

/// Gives the batch's handle. `yielded` are results of `ops`.
Value start(Lowering &lowering, ArrayRef<CommunicationOpInterface> ops,
            ValueRange yielded) {
  RuntimeBuilder &builder = lowering.builder;
  Value batch = builder.call("batch_create", {}, builder.getI64Type());
  for (CommunicationOpInterface op : ops)
    addTransfer(lowering, batch, op);
  for (Value result : yielded) {
    const auto *op =
        llvm::find(ops, result.getDefiningOp<CommunicationOpInterface>());
    yield(lowering, batch, op - ops.begin(), result);
  }
  builder.call("batch_start", batch);
  return batch;
}

SmallVector<Value> wait(RuntimeBuilder &builder, Value batch, TypeRange types) {
  builder.call("batch_wait", batch);
  SmallVector<Value> results;
  for (Type type : types) {
    Value buffer =
        builder.call("batch_result", {batch, builder.i64(std::ssize(results))},
                     builder.pointerType());
    results.push_back(builder.copyFrom(buffer, cast<RankedTensorType>(type)));
  }
  builder.call("batch_release", batch);
  return results;
}

} // namespace

void lowerCommunication(Lowering &lowering) {
  RuntimeBuilder &builder = lowering.builder;
  // A future may pass through any op or call, so its type changes everywhere.
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FutureType) { return builder.getI64Type(); });
  replacer.recursivelyReplaceElementsIn(
      lowering.model.module, /*replaceAttrs=*/true,
      /*replaceLocs=*/false, /*replaceTypes=*/true);

  lowering.model.module->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isa<StartOp, WaitOp, CommunicationOpInterface>(op))
      return WalkResult::advance();
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    SmallVector<Value> results;
    if (auto batch = dyn_cast<StartOp>(op)) {
      Block *body = batch.getBody();
      results = {start(
          lowering, llvm::to_vector(body->getOps<CommunicationOpInterface>()),
          body->getTerminator()->getOperands())};
    } else {
      Value handle = isa<WaitOp>(op)
                         ? op->getOperand(0)
                         : start(lowering, cast<CommunicationOpInterface>(op),
                                 op->getResults());
      results = wait(builder, handle, op->getResultTypes());
    }
    op->replaceAllUsesWith(results);
    op->erase();
    return WalkResult::skip();
  });
}

} // namespace dtopt
