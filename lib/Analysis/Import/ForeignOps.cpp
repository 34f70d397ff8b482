// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Registers the dtforeign dialect, and puts its ops in place of foreign ones.

#include "ForeignOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

#include "ForeignDialect.cpp.inc"
#define GET_OP_CLASSES
#include "ForeignOps.cpp.inc"

namespace dtopt::foreign {

void ForeignDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ForeignOps.cpp.inc"
      >();
}

Transfer TransferOp::getTransfer() {
  return {.kind = static_cast<TransferKind>(getKind()),
          .group = getGroupAttr(),
          .input = getInput(),
          .result = getResult(),
          .peer = getPeer() ? OpFoldResult(getPeer()) : OpFoldResult()};
}

StringRef nameOf(Operation *op) {
  if (auto transfer = dyn_cast<TransferOp>(op))
    return transfer.getWrittenAs();
  if (auto unproven = dyn_cast<UnprovenOp>(op))
    return unproven.getWrittenAs();
  return op->getName().stripDialect();
}

Value Replacer::index(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Value Replacer::cast(Value value, Type type) {
  return value.getType() == type ? value : CastOp::create(*this, type, value);
}

Value Replacer::position(FlatSymbolRefAttr group) {
  return RankOp::create(*this, getIndexType(), group);
}

Value Replacer::transfer(const TransferFields &fields) {
  return TransferOp::create(*this, fields.result, op->getName().stripDialect(),
                            static_cast<uint64_t>(fields.kind),
                            fields.group.getValue(), fields.variant,
                            fields.input, fields.peer, fields.tag)
      .getResult();
}

void Replacer::replace(ValueRange values) {
  setInsertionPoint(op);
  for (OpResult result : op->getResults()) {
    unsigned number = result.getResultNumber();
    Value value = number < values.size() ? values[number] : Value();
    if (!value)
      value = LocalOp::create(*this, result.getType(), FlatSymbolRefAttr());
    // A promise about the op's results holds for these.
    if (Attribute promise = op->getAttr(attr::kUniform)) {
      value = OpaqueOp::create(*this, result.getType());
      value.getDefiningOp()->setAttr(attr::kUniform, promise);
    }
    result.replaceAllUsesWith(cast(value, result.getType()));
  }
  op->erase();
}

void Replacer::giveUp(const Twine &reason) {
  UnprovenOp::create(*this, op->getName().stripDialect(),
                     (op->getName().getStringRef() + " " + reason).str());
  replace();
}

} // namespace dtopt::foreign
