// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lowers a program's sends, receives and collectives to the runtime's batches.

#include "Lowering.h"

#include "dtopt/Transforms/Legalization.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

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

Value groupOf(Lowering &lowering, const Transfer &transfer) {
  return lowering.builder.i64(
      lowering.moduleInfo.findGroup(transfer.group)->index);
}

/// The dynamic extents of the transfer's type, as i64.
SmallVector<Value> buildExtents(RuntimeBuilder &builder,
                                const Transfer &transfer) {
  SmallVector<Value> extents = transfer.sizes;
  if (transfer.input)
    extents = tensor::createDynamicDimValues(builder, builder.getLoc(),
                                             transfer.input);
  for (Value &extent : extents)
    extent = arith::IndexCastOp::create(builder, builder.getI64Type(), extent);
  return extents;
}

/// Those of its result. Dynamic rows must divide among the members.
SmallVector<Value> buildResultExtents(Lowering &lowering,
                                      const Transfer &transfer,
                                      SmallVector<Value> extents) {
  RuntimeBuilder &builder = lowering.builder;
  bool divides = transfer.kind == TransferKind::ReduceScatter ||
                 transfer.kind == TransferKind::AllToAll;
  if ((!divides && !transfer.changesRows()) ||
      !transfer.getType().isDynamicDim(0))
    return extents;
  Value group = groupOf(lowering, transfer), &rows = extents.front();
  Value changed =
      divides ? builder.call("rows_for_each", {group, rows, builder.place()},
                             builder.getI64Type())
              : arith::MulIOp::create(
                    builder, rows,
                    builder.call("group_size", group, builder.getI64Type()));
  if (transfer.changesRows())
    rows = changed;
  return extents;
}

Value buildCount(RuntimeBuilder &builder, RankedTensorType type,
                 ValueRange extents, Wire written, Wire wire) {
  int64_t fixed = type ? 1 : 0;
  for (int64_t extent : type ? type.getShape() : ArrayRef<int64_t>())
    fixed *= ShapedType::isDynamic(extent) ? 1 : extent;
  // What is only moved keeps its bits, and fills whole elements of the wire.
  int64_t own = wire.reduction ? 1 : bytesOf(written.type),
          word = wire.reduction ? 1 : bytesOf(wire.type);
  if (extents.empty())
    return builder.i64(llvm::divideCeilSigned(fixed * own, word));
  Value total = builder.i64(fixed * own);
  for (Value extent : extents)
    total = arith::MulIOp::create(builder, total, extent);
  return arith::CeilDivSIOp::create(builder, total, builder.i64(word));
}

/// Gives the dynamic extents of the result.
SmallVector<Value> addTransfer(Lowering &lowering, Value batch,
                               CommunicationOpInterface op) {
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
  SmallVector<Value> extents = buildExtents(builder, transfer);
  SmallVector<Value> ofResult = buildResultExtents(lowering, transfer, extents);
  Value input = transfer.input;
  if (wire.reduction && wire.type != written.type)
    input = encode(builder, input, written, wire);
  builder.call("place", builder.place());
  Value buffer =
      builder.call("batch_add",
                   {batch, builder.i64(static_cast<int64_t>(transfer.kind)),
                    groupOf(lowering, transfer), peer,
                    builder.i64(static_cast<int64_t>(
                        wire.reduction.value_or(Reduction::Sum))),
                    builder.i64(dtypeWord(wire.type)),
                    buildCount(builder, type, extents, written, wire)},
                   builder.pointerType());
  if (int64_t launch = integerOf(op->getAttr(attr::kLaunch)).value_or(0))
    builder.call("batch_defer", {batch, builder.i64(launch)});
  if (input)
    builder.copyTo(buffer, input, extents);
  return ofResult;
}

void yield(Lowering &lowering, Value batch, int64_t transfer, Value result,
           ValueRange extents) {
  RuntimeBuilder &builder = lowering.builder;
  auto [written, wire] = *findWires(lowering.plan, result.getDefiningOp());
  int64_t decoder = wire.reduction && wire != written
                        ? buildDecoder(lowering, written, wire)
                        : int64_t{DTOPT_NONE};
  builder.call("batch_yield",
               {batch, builder.i64(transfer), builder.i64(decoder),
                builder.i64(bytesOf(written.type))});
  for (Value extent : extents)
    builder.call("batch_note_extent", {batch, extent});
}

/// Gives the batch's handle. `yielded` are results of `ops`.
Value prepare(Lowering &lowering, ArrayRef<CommunicationOpInterface> ops,
              ValueRange yielded) {
  RuntimeBuilder &builder = lowering.builder;
  Value batch = builder.call("batch_create", {}, builder.getI64Type());
  auto extents = llvm::map_to_vector(ops, [&](CommunicationOpInterface op) {
    return addTransfer(lowering, batch, op);
  });
  for (Value result : yielded) {
    const auto *op =
        llvm::find(ops, result.getDefiningOp<CommunicationOpInterface>());
    yield(lowering, batch, op - ops.begin(), result, extents[op - ops.begin()]);
  }
  return batch;
}

SmallVector<Value> wait(RuntimeBuilder &builder, Value batch, TypeRange types) {
  builder.call("batch_wait", batch);
  SmallVector<Value> results;
  for (Type type : types) {
    auto tensor = cast<RankedTensorType>(type);
    Value index = builder.i64(std::ssize(results));
    SmallVector<Value> extents;
    while (extents.size() < tensor.getNumDynamicDims())
      extents.push_back(builder.call(
          "batch_extent", {batch, index, builder.i64(std::ssize(extents))},
          builder.getI64Type()));
    Value buffer =
        builder.call("batch_result", {batch, index}, builder.pointerType());
    results.push_back(builder.copyFrom(buffer, tensor, extents));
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
      lowering.moduleInfo.module, /*replaceAttrs=*/true,
      /*replaceLocs=*/false, /*replaceTypes=*/true);

  lowering.moduleInfo.module->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isa<StartOp, WaitOp, ExpectSizeOp, CommunicationOpInterface>(op))
      return WalkResult::advance();
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    SmallVector<Value> results;
    if (auto expect = dyn_cast<ExpectSizeOp>(op)) {
      auto word = [&](Value size) -> Value {
        return arith::IndexCastOp::create(builder, builder.getI64Type(), size);
      };
      builder.call("expect_size", {word(expect.getOwn()),
                                   word(expect.getOther()), builder.place()});
    } else if (auto batch = dyn_cast<StartOp>(op)) {
      Block *body = batch.getBody();
      results = {prepare(
          lowering, llvm::to_vector(body->getOps<CommunicationOpInterface>()),
          body->getTerminator()->getOperands())};
      builder.call("batch_start", results);
    } else {
      Value handle = isa<WaitOp>(op)
                         ? op->getOperand(0)
                         : prepare(lowering, cast<CommunicationOpInterface>(op),
                                   op->getResults());
      results = wait(builder, handle, op->getResultTypes());
    }
    op->replaceAllUsesWith(results);
    op->erase();
    return WalkResult::skip();
  });
}

} // namespace dtopt
