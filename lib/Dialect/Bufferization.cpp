// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A bufferized op means what it did on tensors: it only reads its operands, and
// each result is a new buffer.

#include "dtopt/Dialect/Bufferization.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/BufferDeallocationOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace dtopt {

static bool isInBatch(Operation *op) {
  return isa_and_present<StartOp>(op->getParentOp());
}

/// The operands that `op` reads, which for a batch are those of its ops.
static SmallVector<OpOperand *> findInputs(Operation *op) {
  auto inputs = llvm::to_vector(llvm::make_pointer_range(op->getOpOperands()));
  if (isa<StartOp>(op))
    for (auto member : op->getRegion(0).getOps<CommunicationOpInterface>())
      llvm::append_range(inputs,
                         llvm::make_pointer_range(member->getOpOperands()));
  return inputs;
}

void addBufferEffects(Operation *op,
                      SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand *input : findInputs(op))
    if (isa<MemRefType>(input->get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), input);
  for (OpResult result : op->getResults())
    if (isa<MemRefType>(result.getType()) && !isInBatch(op)) {
      effects.emplace_back(MemoryEffects::Allocate::get(), result);
      effects.emplace_back(MemoryEffects::Write::get(), result);
    }
}

namespace {

template <typename Op>
struct Bufferizable
    : BufferizableOpInterface::ExternalModel<Bufferizable<Op>, Op> {
  bool bufferizesToAllocation(Operation *, Value) const { return true; }
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }

  FailureOr<BufferLikeType> getBufferType(Operation *, Value value,
                                          const BufferizationOptions &options,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    auto type = cast<TensorType>(value.getType());
    return cast<BufferLikeType>(getMemRefTypeWithStaticIdentityLayout(
        type, options.defaultMemorySpaceFn(type).value_or(nullptr)));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    // A batch holds nothing else, so conversions stand before it.
    Operation *place = isInBatch(op) ? op->getParentOp() : op;
    if (isa<YieldOp>(op))
      return success();
    for (OpOperand &operand : op->getOpOperands()) {
      auto type = dyn_cast<RankedTensorType>(operand.get().getType());
      if (!type)
        continue;
      Value input = readBuffer(place, operand, rewriter, options, state);
      if (!input)
        return failure();
      rewriter.modifyOpInPlace(op, [&] { operand.set(input); });
    }
    rewriter.setInsertionPointAfter(op);
    for (OpResult result : op->getResults()) {
      Type tensor = result.getType();
      if (!isa<RankedTensorType>(tensor))
        continue;
      SmallVector<Value> unused;
      result.setType(*getBufferType(op, result, options, state, unused));
      if (place != op)
        continue;
      auto view = ToTensorOp::create(rewriter, op->getLoc(), tensor, result);
      rewriter.replaceAllUsesExcept(result, view, view);
    }
    return success();
  }

private:
  /// What takes the place of a tensor operand, or null after a failure.
  static Value readBuffer(Operation *place, OpOperand &operand,
                          RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) {
    Location loc = operand.getOwner()->getLoc();
    auto type = cast<RankedTensorType>(operand.get().getType());
    Value buffer =
        getBuffer(rewriter, operand.get(), options, state).value_or(Value());
    if (!buffer)
      return {};
    rewriter.setInsertionPoint(place);
    if (isa<StepOp>(place))
      return memref::LoadOp::create(
          rewriter, loc, buffer,
          SmallVector<Value>(type.getRank(),
                             arith::ConstantIndexOp::create(rewriter, loc, 0)));
    // Some ops have one type for their operand and their result.
    if (place->getNumResults() == 0)
      return buffer;
    auto plain = cast<MemRefType>(getMemRefTypeWithStaticIdentityLayout(
        type, options.defaultMemorySpaceFn(type).value_or(nullptr)));
    return castOrReallocMemRefValue(rewriter, buffer, plain, options)
        .value_or(Value());
  }
};

/// The results in a batch only stand for those of its wait, which owns them.
struct YieldOwnsNothing
    : BufferDeallocationOpInterface::ExternalModel<YieldOwnsNothing, YieldOp> {
  static FailureOr<Operation *> process(Operation *op, DeallocationState &,
                                        const DeallocationOptions &) {
    return op;
  }
};

} // namespace

template <typename... Ops>
struct OpList {
  static void attach(MLIRContext *context) {
    (Ops::template attachInterface<Bufferizable<Ops>>(*context), ...);
  }
  static bool contains(Operation *op) { return isa<Ops...>(op); }
};
using OpsOnTensors = OpList<AllReduceOp, ReduceOp, BroadcastOp, AllGatherOp,
                            ReduceScatterOp, AllToAllOp, SendOp, RecvOp, WaitOp,
                            ReadOp, AccumulateOp, RescaleOp, StepOp>;

void attachBufferizationModels(MLIRContext *context) {
  OpsOnTensors::attach(context);
  YieldOp::attachInterface<Bufferizable<YieldOp>, YieldOwnsNothing>(*context);
}

bool hasMemRefs(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
         llvm::any_of(op->getResultTypes(), llvm::IsaPred<MemRefType>);
}

bool isBufferized(Operation *op) {
  return OpsOnTensors::contains(op) && hasMemRefs(op);
}

void restoreTensors(Operation *root) {
  root->walk([](Operation *op) {
    if (!isBufferized(op))
      return;
    ImplicitLocOpBuilder builder(op->getLoc(),
                                 isInBatch(op) ? op->getParentOp() : op);
    for (OpOperand &operand : op->getOpOperands())
      if (Type type = operand.get().getType(); isa<MemRefType>(type))
        operand.set(ToTensorOp::create(builder, asTensor(type), operand.get(),
                                       /*restrict=*/true));
    builder.setInsertionPointAfter(op);
    for (OpResult result : op->getResults()) {
      Type buffer = result.getType();
      if (!isa<MemRefType>(buffer))
        continue;
      result.setType(asTensor(buffer));
      if (isInBatch(op))
        continue;
      auto view = ToBufferOp::create(builder, buffer, result);
      result.replaceAllUsesExcept(view, view);
    }
  });
}

} // namespace dtopt
