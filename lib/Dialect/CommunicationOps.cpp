// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Verifies each send, receive, collective and batch on its own. Whether ranks
// agree is the communication verifier's job.

#include "Verification.h"

using namespace mlir;

namespace dtopt {

/// Gathers and scatters change dimension 0 only. By how much depends on the
/// instance, so the communication verifier checks that.
static LogicalResult verifyRows(Operation *op, const Transfer &transfer) {
  auto input = cast<ShapedType>(transfer.input.getType());
  auto result = cast<ShapedType>(transfer.result.getType());
  if (input.getRank() == 0 || result.getRank() == 0)
    return error(op, DiagId::BadType)
           << op->getName().getStringRef()
           << " works on dimension 0, so its tensors need one";
  if (input.getElementType() != result.getElementType() ||
      input.getShape().drop_front() != result.getShape().drop_front())
    return error(op, DiagId::BadType)
           << printToString(input) << " and " << printToString(result)
           << " may differ only in dimension 0";
  return success();
}

LogicalResult verifyTransfer(CommunicationOpInterface op) {
  Transfer transfer = op.getTransfer();
  for (Value value : {transfer.input, transfer.result})
    if (value &&
        failed(verifyShapeLimits(op, cast<ShapedType>(value.getType()))))
      return failure();
  if (size_t given = transfer.sizes.size();
      given > 0 && given != transfer.getType().getNumDynamicDims())
    return error(op, DiagId::BadType)
           << "expected one size for each dynamic dimension of "
           << printToString(transfer.getType());
  if (transfer.reduction == Reduction::Mean &&
      !isa<FloatType>(transfer.getType().getElementType()))
    return error(op, DiagId::BadType)
           << "mean needs floats, not " << printToString(transfer.getType());

  switch (transfer.kind) {
  case TransferKind::AllGather:
  case TransferKind::ReduceScatter:
  case TransferKind::AllToAll:
    return verifyRows(op, transfer);
  case TransferKind::AllReduce:
  case TransferKind::Barrier:
    return success();
  default:
    if (!transfer.peer ||
        (isa<Value>(transfer.peer) && op->getAttr("static_peer")))
      return error(op, DiagId::BadPeer) << "expected one root or peer";
    return success();
  }
}

/// A future lists tensors, also for ops that are bufferized.
static bool isListedBy(FutureType future, TypeRange types) {
  return llvm::equal(llvm::map_range(types, asTensor), future.getValueTypes());
}

LogicalResult StartOp::verifyRegions() {
  Block &body = getBatch().front();
  auto isInBatch = [&](Value value) { return value.getParentBlock() == &body; };
  for (Operation &op : body.without_terminator()) {
    // Upstream's deallocation leaves such a constant in every block.
    if (op.use_empty() && op.hasTrait<OpTrait::ConstantLike>() &&
        op.getResult(0).getType().isInteger(1))
      continue;
    if (!isa<CommunicationOpInterface>(op))
      return error(&op, DiagId::BadBatch)
             << "a batch holds only communication ops; move this "
             << op.getName().getStringRef() << " out of it";
    if (llvm::any_of(op.getOperands(), isInBatch))
      return error(&op, DiagId::BadBatch)
             << "this op uses a result of its own batch, which is not there "
                "until the batch is waited for";
  }
  Operation *yield = body.getTerminator();
  if (!llvm::all_of(yield->getOperands(), isInBatch))
    return error(yield, DiagId::BadBatch)
           << "a batch yields only the results of its own ops";
  if (!isListedBy(getFuture().getType(), yield->getOperandTypes()))
    return error(*this, DiagId::BadType)
           << "the batch does not yield what " << printToString(getType())
           << " lists";
  return success();
}

LogicalResult YieldOp::verify() {
  if (isa_and_present<MapOp>((*this)->getParentOp()))
    return success();
  if (!isa_and_present<StartOp>((*this)->getParentOp()))
    return error(*this, DiagId::BadBatch)
           << "dtopt.yield ends a dtopt.start or a dtopt.map";
  for (Type type : getOperandTypes())
    if (!asTensor(type))
      return error(*this, DiagId::BadType)
             << "values must be a ranked tensor or memref, not "
             << printToString(type);
  return success();
}

LogicalResult WaitOp::verify() {
  if (!isListedBy(getFuture().getType(), getResultTypes()))
    return error(*this, DiagId::BadType)
           << "the results are not what "
           << printToString(getFuture().getType()) << " lists";
  return success();
}

} // namespace dtopt
