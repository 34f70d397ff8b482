// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-check-sizes pass: ranks compare dynamic sizes before a transfer.

#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/Bufferization.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_CHECKSIZESPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

/// Puts one batch that exchanges sizes before the batch of some transfers.
class SizeExchange {
public:
  explicit SizeExchange(Operation *batch) : builder(batch->getLoc(), batch) {}

  void build(ArrayRef<CommunicationOpInterface> ops) {
    SmallVector<SmallVector<Value>> sizes;
    SmallVector<Value> inputs;
    for (CommunicationOpInterface op : ops) {
      builder.setLoc(op.getLoc());
      sizes.push_back(buildOwnSizes(op.getTransfer()));
      inputs.push_back(packSizes(op.getTransfer(), sizes.back()));
    }
    SmallVector<Value> results = exchange(ops, inputs);
    for (auto [op, own, result] : llvm::zip(ops, sizes, results))
      if (result)
        compare(op, own, result);
  }

private:
  /// None for a receive that takes the sender's.
  SmallVector<Value> buildOwnSizes(const Transfer &transfer) {
    if (!transfer.input)
      return transfer.sizes;
    return tensor::createDynamicDimValues(builder, builder.getLoc(),
                                          transfer.input);
  }

  /// A collective takes the maximum of the sizes and of their negatives, which
  /// tells every member whether any two differ.
  Value packSizes(const Transfer &transfer, ValueRange sizes) {
    if (transfer.kind == TransferKind::Recv)
      return {};
    SmallVector<Value> numbers;
    for (Value size : sizes)
      numbers.push_back(
          arith::IndexCastOp::create(builder, builder.getI64Type(), size));
    for (size_t index = 0; !transfer.isPointToPoint() && index < sizes.size();
         ++index)
      numbers.push_back(negate(numbers[index]));
    return tensor::FromElementsOp::create(builder, numbers);
  }

  Value negate(Value number) {
    return arith::SubIOp::create(
        builder, arith::ConstantIntOp::create(builder, 0, 64), number);
  }

  /// Gives what comes back, or null for a send.
  Value buildTransfer(const Transfer &transfer, Value input) {
    StringAttr label = builder.getStringAttr("dtopt.sizes");
    auto peer = dyn_cast_if_present<Value>(transfer.peer);
    auto position = cast_if_present<IntegerAttr>(
        dyn_cast_if_present<Attribute>(transfer.peer));
    if (transfer.kind == TransferKind::Send) {
      SendOp::create(builder, input, peer, position, transfer.group, label);
      return {};
    }
    if (input)
      return AllReduceOp::create(
          builder, input.getType(),
          ReductionAttr::get(builder.getContext(), Reduction::Max), input,
          transfer.group, label);
    auto count = static_cast<int64_t>(transfer.getType().getNumDynamicDims());
    return RecvOp::create(builder,
                          RankedTensorType::get({count}, builder.getI64Type()),
                          peer, position, transfer.group, label, ValueRange());
  }

  SmallVector<Value> exchange(ArrayRef<CommunicationOpInterface> ops,
                              ArrayRef<Value> inputs) {
    auto start = StartOp::create(
        builder, FutureType::get(builder.getContext(), {}), StringAttr());
    builder.createBlock(&start.getBatch());
    SmallVector<Value> results;
    for (auto [op, input] : llvm::zip(ops, inputs)) {
      builder.setLoc(op->getLoc());
      results.push_back(
          buildTransfer(CommunicationOpInterface(op).getTransfer(), input));
    }
    auto yielded = llvm::filter_to_vector(
        results, [](Value result) { return result != nullptr; });
    YieldOp::create(builder, yielded);
    auto types = llvm::to_vector(ValueRange(yielded).getTypes());
    start.getFuture().setType(FutureType::get(builder.getContext(), types));
    builder.setInsertionPointAfter(start);
    auto wait = WaitOp::create(builder, types, start.getFuture(), StringAttr());
    unsigned next = 0;
    for (Value &result : results)
      if (result)
        result = wait.getResult(next++);
    return results;
  }

  void compare(CommunicationOpInterface op, ValueRange own, Value result) {
    builder.setLoc(op.getLoc());
    auto count =
        static_cast<int64_t>(op.getTransfer().getType().getNumDynamicDims());
    SmallVector<Value> sizes;
    for (int64_t index :
         llvm::seq(cast<ShapedType>(result.getType()).getDimSize(0))) {
      Value number = tensor::ExtractOp::create(
          builder, result,
          arith::ConstantIndexOp::create(builder, index).getResult());
      sizes.push_back(
          arith::IndexCastOp::create(builder, builder.getIndexType(),
                                     index < count ? number : negate(number)));
      if (!own.empty())
        ExpectSizeOp::create(builder, own[index % count], sizes.back());
    }
    if (own.empty())
      cast<RecvOp>(*op).getSizesMutable().assign(sizes);
  }

  ImplicitLocOpBuilder builder;
};

/// A host's bufferized op is verified, but cannot be rewritten.
bool isHostsOnBuffers(Operation *op) {
  return !isDtoptOp(op) && hasMemRefs(op);
}

SmallVector<CommunicationOpInterface> findUndecided(ModuleOp module) {
  SmallVector<CommunicationOpInterface> found;
  module.walk([&](CommunicationOpInterface op) {
    RankedTensorType type = op.getTransfer().getType();
    if (type && !type.hasStaticShape() && !op->hasAttr(attr::kSizes) &&
        !isHostsOnBuffers(op))
      found.push_back(op);
  });
  return found;
}

LogicalResult checkSizes(const ModuleInfo &moduleInfo, bool splitsBatches) {
  SmallVector<CommunicationOpInterface> ops = findUndecided(moduleInfo.module);
  if (ops.empty())
    return success();
  restoreTensors(moduleInfo.module);
  Observations before = observeCommunication(moduleInfo, splitsBatches);

  for (CommunicationOpInterface op : ops) {
    Transfer transfer = op.getTransfer();
    bool takesSenders = !transfer.input && transfer.sizes.empty();
    if (takesSenders && !isa<RecvOp>(op))
      return error(op, DiagId::BadType)
             << "this op must state its dynamic sizes";
    if (takesSenders || !before.hasSeenAll)
      before.groupsWithOpenSizes.insert(moduleInfo.findGroup(transfer.group));
  }

  llvm::MapVector<Operation *, SmallVector<CommunicationOpInterface>> byBatch;
  for (CommunicationOpInterface op : ops) {
    bool isOpen = before.groupsWithOpenSizes.contains(
        moduleInfo.findGroup(op.getTransfer().group));
    op->setAttr(attr::kSizes, StringAttr::get(op.getContext(),
                                              isOpen ? "checked" : "proved"));
    if (isOpen)
      byBatch[isa<StartOp>(op->getParentOp()) ? op->getParentOp() : op]
          .push_back(op);
  }
  if (byBatch.empty())
    return success();
  for (auto &[batch, members] : byBatch)
    SizeExchange(batch).build(members);
  // The new batches have no order yet.
  moduleInfo.module->removeAttr(attr::kOneQueue);

  Observations after = observeCommunication(moduleInfo, splitsBatches);
  if (after.faults <= before.faults && after.unproven <= before.unproven &&
      after.launchOrders <= before.launchOrders)
    return success();
  auto *inBatch = llvm::find_if(
      byBatch, [](const auto &entry) { return isa<StartOp>(entry.first); });
  Operation *blamed =
      (inBatch == byBatch.end() ? byBatch.front() : *inBatch).second.front();
  error(blamed, DiagId::Unproven)
          .append("these sizes need a check at run time, which makes a batch "
                  "wait for its partners before it starts, and that could hang")
          .attachNote(blamed->getLoc())
      << "batch dynamic transfers alike on both sides, or compute their sizes "
         "from uniform values";
  return failure();
}

struct CheckSizes : ModuleInfoPass<impl::CheckSizesPassBase<CheckSizes>> {
  using ModuleInfoPass::ModuleInfoPass;

  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis>();
    const Target *chosen =
        chooseTarget(moduleInfo.module, target, moduleInfo.meshOp->getLoc());
    return chosen ? checkSizes(moduleInfo, chosen->splitsBatches()) : failure();
  }
};

} // namespace
} // namespace dtopt
