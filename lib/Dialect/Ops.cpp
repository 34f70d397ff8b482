// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The generated parts of all ops, and the helpers that they call.

#include "dtopt/Dialect/Ops.h"

#include "Syntax.h"
#include "Verification.h"
#include "llvm/ADT/APSInt.h"

using namespace mlir;

namespace dtopt {

std::optional<int64_t> integerOf(Attribute attribute) {
  auto integer = dyn_cast_if_present<IntegerAttr>(attribute);
  if (!integer || integer.getValue().getBitWidth() <= 1)
    return std::nullopt;
  llvm::APSInt value(integer.getValue(), integer.getType().isUnsignedInteger());
  return value.tryExtValue();
}

std::optional<double> numberOf(Attribute attribute) {
  if (auto real = dyn_cast_if_present<FloatAttr>(attribute))
    return real.getValueAsDouble();
  if (std::optional<int64_t> integer = integerOf(attribute))
    return static_cast<double>(*integer);
  return std::nullopt;
}

std::vector<int64_t> integersOf(Attribute attribute) {
  if (auto dense = dyn_cast_if_present<DenseI64ArrayAttr>(attribute))
    return dense.asArrayRef().vec();
  std::vector<int64_t> values;
  if (auto list = dyn_cast_if_present<ArrayAttr>(attribute))
    for (Attribute item : list) {
      std::optional<int64_t> value = integerOf(item);
      if (!value)
        return {};
      values.push_back(*value);
    }
  return values;
}

template <typename Op>
static Transfer describeTransfer(Op op, TransferKind kind) {
  Transfer transfer{
      .kind = kind, .group = op.getGroupAttr(), .label = op.getLabel()};
  if constexpr (requires { op.getInput(); })
    transfer.input = op.getInput();
  if (op->getNumResults() == 1)
    transfer.result = op->getResult(0);
  if constexpr (requires { op.getReduction(); })
    transfer.reduction = op.getReduction();
  if constexpr (requires { op.getSizes(); })
    transfer.sizes = op.getSizes();
  if constexpr (requires { op.getPeer(); }) {
    if (Value peer = op.getPeer())
      transfer.peer = peer;
    else
      transfer.peer = op.getStaticPeerAttr();
  }
  return transfer;
}

void DtoptDialect::registerOps() {
  addOperations<
#define GET_OP_LIST
#include "dtopt/Dialect/Ops.cpp.inc"
      >();
}

} // namespace dtopt

#include "dtopt/Dialect/Interfaces.cpp.inc"
#define GET_OP_CLASSES
#include "dtopt/Dialect/Ops.cpp.inc"
