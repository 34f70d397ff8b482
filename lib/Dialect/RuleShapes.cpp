// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Broadcasts a rule's shapes, and works out which values are stored transposed.

#include "dtopt/Dialect/RuleShapes.h"

#include "dtopt/Dialect/Ops.h"

using namespace mlir;

namespace dtopt {

RuleShape RuleShape::of(Type type) {
  auto tensor = dyn_cast<RuleTensorType>(type);
  return tensor ? RuleShape{tensor.getHeight(), tensor.getWidth()}
                : RuleShape();
}

Type RuleShape::type(MLIRContext *context) const {
  if (isNumber())
    return Float64Type::get(context);
  return RuleTensorType::get(context, height, width);
}

std::optional<RuleShape> RuleShape::joinedWith(RuleShape other) const {
  auto fits = [](Extent a, Extent b) {
    return a == b || a == Extent::One || b == Extent::One;
  };
  if (!fits(height, other.height) || !fits(width, other.width))
    return std::nullopt;
  return RuleShape{std::max(height, other.height),
                   std::max(width, other.width)};
}

MatrixShape RuleShape::sizesFor(MatrixShape matrix) const {
  auto sizeOf = [&](Extent extent) -> int64_t {
    return extent == Extent::One ? 1 : matrix[extent == Extent::Rows ? 0 : 1];
  };
  return {sizeOf(height), sizeOf(width)};
}

std::optional<bool> isStoredTransposed(Value value,
                                       function_ref<bool(Value)> ofOperand) {
  RuleShape shape = RuleShape::of(value);
  if (!shape.isSquare())
    return shape.height > shape.width;
  if (auto transpose = value.getDefiningOp<TransposeOp>())
    return !ofOperand(transpose.getInput());
  std::optional<bool> common;
  if (auto map = value.getDefiningOp<MapOp>())
    for (Value input : map.getInputs()) {
      if (!RuleShape::of(input).isSquare())
        continue;
      if (common && *common != ofOperand(input))
        return std::nullopt;
      common = ofOperand(input);
    }
  return common.value_or(false);
}

} // namespace dtopt
