// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-reconcile-wire-types pass: receives in the sender's type, then
// casts.

#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_RECONCILEWIRETYPESPASS
#include "dtopt/Transforms/Passes.h.inc"

/// Signless integers count as signed, and an i1 is 0 or 1.
static Value convertIntegers(ImplicitLocOpBuilder &builder, Value tensor,
                             RankedTensorType type) {
  auto reinterpret = [&](Type element) -> Value {
    Type wanted = type.clone(element);
    return tensor.getType() == wanted
               ? tensor
               : tensor::BitcastOp::create(builder, wanted, tensor);
  };
  Type from = cast<ShapedType>(tensor.getType()).getElementType();
  Type to = type.getElementType(), signless = type.clone(signlessFor(to));
  tensor = reinterpret(signlessFor(from));
  if (to.isInteger(1)) {
    Value zero = arith::SubIOp::create(builder, tensor, tensor);
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, tensor,
                                 zero);
  }
  if (from.getIntOrFloatBitWidth() > to.getIntOrFloatBitWidth())
    tensor = arith::TruncIOp::create(builder, signless, tensor);
  else if (tensor.getType() == signless)
    return reinterpret(to);
  else if (from.isInteger(1) || from.isUnsignedInteger())
    tensor = arith::ExtUIOp::create(builder, signless, tensor);
  else
    tensor = arith::ExtSIOp::create(builder, signless, tensor);
  return reinterpret(to);
}

static Value convert(ImplicitLocOpBuilder &builder, Value tensor,
                     RankedTensorType type) {
  Type from = cast<ShapedType>(tensor.getType()).getElementType();
  Type to = type.getElementType();
  if (to.isInteger())
    return convertIntegers(builder, tensor, type);
  bool widens = from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth();
  if (from.getIntOrFloatBitWidth() == to.getIntOrFloatBitWidth())
    tensor = arith::ExtFOp::create(builder, type.clone(builder.getF32Type()),
                                   tensor);
  return widens ? arith::ExtFOp::create(builder, type, tensor).getResult()
                : arith::TruncFOp::create(builder, type, tensor).getResult();
}

/// Gives `value` another type, and its users the one that it had.
static void retype(Value value, RankedTensorType type, Location loc) {
  auto expected = cast<RankedTensorType>(value.getType());
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  value.setType(type);
  ImplicitLocOpBuilder builder(loc, value.getContext());
  builder.setInsertionPointAfterValue(value);
  Value converted = convert(builder, value, expected);
  for (OpOperand *use : uses)
    use->set(converted);
}

/// The type that `receiver` should take, or null to leave it alone.
static RankedTensorType findRepair(Operation *receiver,
                                   ArrayRef<Operation *> senders) {
  auto batch = dyn_cast<StartOp>(receiver->getParentOp());
  if (!isa<RecvOp, BroadcastOp>(receiver) ||
      (batch && !llvm::all_of(batch->getUsers(), llvm::IsaPred<WaitOp>)))
    return {};
  auto transferOf = [](Operation *op) {
    return cast<CommunicationOpInterface>(op).getTransfer();
  };
  Transfer own = transferOf(receiver);
  RankedTensorType expected = own.getType(),
                   sent = transferOf(senders.front()).getType();
  bool agreesOtherwise = llvm::all_of(senders, [&](Operation *sender) {
    Transfer other = transferOf(sender);
    return other.getType() == sent &&
           (!own.label || !other.label || own.label == other.label);
  });
  auto areBoth = [&](auto isKind) {
    return isKind(expected.getElementType()) && isKind(sent.getElementType());
  };
  if (!agreesOtherwise || sent.getShape() != expected.getShape() ||
      sent.getElementType() == expected.getElementType() ||
      !(areBoth(
            [](Type type) { return isStorageFloat(type) || isFloat8(type); }) ||
        areBoth([](Type type) {
          return type.isSignlessInteger() ||
                 (type.isInteger() && isPlainElement(type));
        })))
    return {};
  return expected.clone(sent.getElementType());
}

static void repair(Operation *receiver, Operation *sender,
                   RankedTensorType type) {
  Location loc = receiver->getLoc();
  Value result = receiver->getResult(0);
  emitRemark(loc)
          .append("this now receives ", printToString(type),
                  " and casts it to ", printToString(result.getType()))
          .attachNote(sender->getLoc())
      << "that is what is sent here";
  auto batch = dyn_cast<StartOp>(receiver->getParentOp());
  if (auto broadcast = dyn_cast<BroadcastOp>(receiver)) {
    ImplicitLocOpBuilder builder(loc, batch ? batch : receiver);
    broadcast.getInputMutable().set(
        convert(builder, broadcast.getInput(), type));
  }
  if (!batch) {
    retype(result, type, loc);
    return;
  }
  result.setType(type);
  Operation *yield = batch.getBody()->getTerminator();
  batch.getFuture().setType(FutureType::get(
      batch.getContext(), llvm::to_vector(yield->getOperandTypes())));
  for (OpOperand &yielded : result.getUses())
    for (Operation *wait : batch->getUsers())
      retype(wait->getResult(yielded.getOperandNumber()), type, loc);
}

static LogicalResult reconcile(const ModuleInfo &moduleInfo) {
  DenseSet<Operation *> repaired;
  // A repair can let the verifier get further.
  for (bool goesOn = true; goesOn;) {
    goesOn = false;
    for (auto &[receiver, senders] : observeCommunication(moduleInfo).senders)
      if (RankedTensorType type = findRepair(receiver, senders.getArrayRef());
          type && repaired.insert(receiver).second) {
        repair(receiver, senders.front(), type);
        goesOn = true;
      }
  }
  return success();
}

namespace {

struct ReconcileWireTypes
    : ModuleInfoPass<impl::ReconcileWireTypesPassBase<ReconcileWireTypes>> {
  LogicalResult run(const ModuleInfo &moduleInfo) override {
    markAnalysesPreserved<ModuleInfoAnalysis>();
    return reconcile(moduleInfo);
  }
};

} // namespace
} // namespace dtopt
