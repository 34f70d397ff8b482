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
  while (auto result = dyn_cast<OpResult>(value)) {
    Operation *op = result.getOwner();
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      value = update.getTiedOpOperand(result)->get();
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      value = loop.getTiedLoopInit(result)->get();
    else
      return isa<scf::IfOp>(op) &&
             llvm::all_of(op->getRegions(), [&](Region &arm) {
               return isUpdateOf(
                   arm.front().back().getOperand(result.getResultNumber()),
                   carried);
             });
  }
  return value == carried;
}

static void passCopy(OpOperand &operand) {
  auto type = dyn_cast<RankedTensorType>(operand.get().getType());
  if (!type)
    return;
  OpBuilder builder(operand.getOwner());
  operand.set(bufferization::AllocTensorOp::create(
      builder, operand.getOwner()->getLoc(), type, ValueRange(),
      operand.get()));
}

static void separateRounds(MutableArrayRef<OpOperand> passed,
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
        separateRounds(loop.getBody()->back().getOpOperands(),
                       loop.getRegionIterArgs());
      } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
        separateRounds(repeat.getConditionOp()->getOpOperands().drop_front(),
                       repeat.getBeforeArguments());
        separateRounds(repeat.getYieldOp()->getOpOperands(),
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
