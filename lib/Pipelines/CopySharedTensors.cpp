// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-copy-shared-tensors pass: keeps bufferization from overwriting a
// tensor that aliases another.

#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_COPYSHAREDTENSORSPASS
#include "dtopt/Pipelines/Passes.h.inc"

/// Whether `value` is `carried` after updates, and so has its buffer or a new
/// one.
static bool isUpdateOf(Value value, Value carried) {
  llvm::SmallSetVector<Value, 8> sources;
  sources.insert(value);
  // Upstream follows each path through them, to find the buffer's type.
  int branchesLeft = 12;
  for (size_t next = 0; next < sources.size(); ++next) {
    if (sources[next] == carried)
      continue;
    auto result = dyn_cast<OpResult>(sources[next]);
    Operation *op = sources[next].getDefiningOp();
    if (auto update = dyn_cast_if_present<DestinationStyleOpInterface>(op))
      sources.insert(update.getTiedOpOperand(result)->get());
    else if (auto loop = dyn_cast_if_present<scf::ForOp>(op))
      sources.insert(loop.getTiedLoopInit(result)->get());
    else if (isa_and_present<scf::IfOp>(op) && --branchesLeft >= 0)
      for (Region &arm : op->getRegions())
        sources.insert(arm.front().back().getOperand(result.getResultNumber()));
    else
      return false;
  }
  return true;
}

static void passCopy(OpOperand &operand) {
  auto type = dyn_cast<RankedTensorType>(operand.get().getType());
  if (!type)
    return;
  OpBuilder builder(operand.getOwner());
  operand.set(bufferization::AllocTensorOp::create(
      builder, operand.getOwner()->getLoc(), type, ValueRange(), operand.get(),
      /*size_hint=*/Value(),
      /*memory_space=*/builder.getI64IntegerAttr(0)));
}

static void separateIterations(MutableArrayRef<OpOperand> passed,
                               ValueRange carried) {
  for (auto [index, operand] : llvm::enumerate(passed))
    if (index >= carried.size() || !isUpdateOf(operand.get(), carried[index]))
      passCopy(operand);
}

namespace {

struct CopySharedTensors : impl::CopySharedTensorsPassBase<CopySharedTensors> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        separateIterations(loop.getBody()->back().getOpOperands(),
                           loop.getRegionIterArgs());
      } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
        separateIterations(
            repeat.getConditionOp()->getOpOperands().drop_front(),
            repeat.getBeforeArguments());
        separateIterations(repeat.getYieldOp()->getOpOperands(),
                           repeat.getAfterArguments());
      } else if (isa<func::ReturnOp>(op)) {
        // One result may keep its buffer.
        bool isFirst = true;
        for (OpOperand &result : op->getOpOperands())
          if (isa<TensorType>(result.get().getType()) &&
              !std::exchange(isFirst, false))
            passCopy(result);
      }
    });
  }
};

} // namespace
} // namespace dtopt
