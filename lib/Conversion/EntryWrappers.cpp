// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Gives every entry one calling convention: an array of pointers to the host's
// buffers, for the arguments and then for the results.

#include "Lowering.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace dtopt {

static bool crossesToHost(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return dtypeOf(type).has_value();
  double elements = 1;
  for (int64_t extent : tensor.getShape())
    elements *= static_cast<double>(std::max<int64_t>(extent, 1));
  return tensor.hasStaticShape() && elements <= kMaxElements &&
         !tensor.getEncoding() && dtypeOf(tensor.getElementType());
}

std::string findCallObstacle(const Entry &entry) {
  auto function = dyn_cast<func::FuncOp>(*entry.function);
  if (!function)
    return "its entry is not a func.func";
  for (Type type : llvm::concat<const Type>(function.getArgumentTypes(),
                                            function.getResultTypes()))
    if (!crossesToHost(type))
      return "its entry takes or returns a " + printToString(type) +
             ", and only scalars and static tensors can be passed, of index, " +
             kPlainElements.str();
  return "";
}

int64_t buildEntryWrapper(Lowering &lowering, const Entry &entry) {
  auto callee = cast<func::FuncOp>(*entry.function);
  RuntimeBuilder &builder = lowering.builder;
  builder.setLoc(callee.getLoc());
  func::FuncOp wrapper =
      builder.beginFunction("dtopt.call." + callee.getName());
  auto nextPointer = [&, slot = size_t{0}]() mutable {
    return builder.loadField(wrapper.getArgument(0), sizeof(int64_t) * slot++,
                             builder.pointerType());
  };

  const Target &target = *lowering.plan.target;
  SmallVector<Value> arguments;
  for (Type type : callee.getArgumentTypes()) {
    if (auto tensor = dyn_cast<RankedTensorType>(type))
      arguments.push_back(builder.tensorAt(nextPointer(), tensor));
    else if (target.isPassedOnDevice(type))
      arguments.push_back(tensor::ExtractOp::create(
          builder,
          builder.tensorAt(nextPointer(), RankedTensorType::get({}, type)),
          ValueRange()));
    else
      arguments.push_back(builder.loadField(nextPointer(), 0, type));
  }
  for (Value result :
       func::CallOp::create(builder, callee, arguments).getResults()) {
    if (isa<RankedTensorType>(result.getType()))
      builder.copyTo(nextPointer(), result);
    else if (target.isPassedOnDevice(result.getType()))
      builder.copyTo(nextPointer(), builder.asTensor(result));
    else
      builder.storeField(nextPointer(), 0, result);
  }
  return lowering.define(wrapper);
}

} // namespace dtopt
