// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows a tensor back through ops that keep its shape, to the op that sized
// it.

#include "Extents.h"

#include "Import/ForeignOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;

namespace dtopt {

/// A tensor that has the same extent in `dim` as `result`, or null.
static Value findSameExtent(OpResult result, unsigned dim) {
  Operation *op = result.getOwner();
  if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
    return update.getTiedOpOperand(result)->get();
  if (auto communication = dyn_cast<CommunicationOpInterface>(op)) {
    Transfer transfer = communication.getTransfer();
    return (dim == 0 && transfer.changesRows()) || isa<foreign::TransferOp>(op)
               ? Value()
               : transfer.input;
  }
  // With a scalar condition, its two tensors may differ in shape.
  if (isa<arith::SelectOp>(op) && !isa<TensorType>(op->getOperand(0).getType()))
    return {};
  if (isa<tensor::CastOp>(op) || op->hasTrait<OpTrait::Elementwise>())
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()))
        return operand;
  return {};
}

static OpFoldResult findExtent(Value tensor, unsigned dim) {
  // Outside a function, ops may even form a cycle.
  constexpr int kMaxOps = 4096;
  for (int passed = 0; tensor && passed < kMaxOps; ++passed) {
    auto type = dyn_cast<RankedTensorType>(tensor.getType());
    if (!type)
      break;
    if (!type.isDynamicDim(dim))
      return Builder(type.getContext()).getIndexAttr(type.getDimSize(dim));
    auto result = dyn_cast<OpResult>(tensor);
    if (!result)
      break;
    Operation *op = result.getOwner();
    unsigned place = type.getDynamicDimIndex(dim);
    if (auto empty = dyn_cast<tensor::EmptyOp>(op))
      return empty.getDynamicSizes()[place];
    if (auto splat = dyn_cast<tensor::SplatOp>(op))
      return splat.getDynamicSizes()[place];
    if (auto generated = dyn_cast<tensor::GenerateOp>(op))
      return generated.getDynamicExtents()[place];
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return slice.getSizes()[place];
    if (auto communication = dyn_cast<CommunicationOpInterface>(op))
      if (ValueRange sizes = communication.getTransfer().sizes; !sizes.empty())
        return sizes[place];
    tensor = findSameExtent(result, dim);
  }
  return {};
}

SmallVector<OpFoldResult> findDynamicExtents(const Transfer &transfer) {
  SmallVector<OpFoldResult> extents;
  RankedTensorType type = transfer.getType();
  for (unsigned dim = 0; type && dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      extents.push_back(
          findExtent(transfer.input ? transfer.input : transfer.result, dim));
  return extents;
}

} // namespace dtopt
