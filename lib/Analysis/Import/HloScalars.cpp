// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Restates StableHLO's arithmetic on single numbers in arith, where the
// verifier can work it out. Other ops stay functions of their operands.

#include "Hlo.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace dtopt::foreign {
namespace {

/// The ops of arith for one of StableHLO, on signed and on unsigned integers.
struct BinaryForm {
  StringLiteral name, asSigned, asUnsigned;
  /// Whether it also means that on booleans.
  bool isBitwise = false;
};

} // namespace

constexpr BinaryForm kBinaryForms[] = {
    {"add", "arith.addi", "arith.addi"},
    {"subtract", "arith.subi", "arith.subi"},
    {"multiply", "arith.muli", "arith.muli"},
    {"divide", "arith.divsi", "arith.divui"},
    {"remainder", "arith.remsi", "arith.remui"},
    {"maximum", "arith.maxsi", "arith.maxui"},
    {"minimum", "arith.minsi", "arith.minui"},
    {"shift_left", "arith.shli", "arith.shli"},
    {"shift_right_logical", "arith.shrui", "arith.shrui"},
    {"shift_right_arithmetic", "arith.shrsi", "arith.shrsi"},
    {"and", "arith.andi", "arith.andi", true},
    {"or", "arith.ori", "arith.ori", true},
    {"xor", "arith.xori", "arith.xori", true}};

/// The signless type of a tensor that is one number; null for any other.
static Type scalarTypeOf(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || type.getRank() != 0 || !type.getElementType().isIntOrFloat() ||
      type.getElementTypeBitWidth() == 0)
    return {};
  return isa<FloatType>(type.getElementType())
             ? type.getElementType()
             : IntegerType::get(type.getContext(),
                                type.getElementTypeBitWidth());
}

static bool isUnsignedHlo(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isUnsignedInteger() || element.isInteger(1);
}

static Value buildComparison(Replacer &builder, Operation *op, Value a,
                             Value b) {
  std::string text = formatAttribute(op, "comparison_direction");
  std::string direction = StringRef(text).rtrim('>').take_back(2).lower();
  bool isEquality = direction == "eq" || direction == "ne";
  if (isa<FloatType>(a.getType())) {
    auto predicate = arith::symbolizeCmpFPredicate(
        (direction == "ne" ? "u" : "o") + direction);
    bool isTotal =
        StringRef(formatAttribute(op, "compare_type")).contains("TOTALORDER");
    return predicate && !isTotal
               ? arith::CmpFOp::create(builder, *predicate, a, b)
               : Value();
  }
  auto predicate = arith::symbolizeCmpIPredicate(
      isEquality ? direction
                 : (isUnsignedHlo(op->getOperand(0)) ? "u" : "s") + direction);
  return predicate ? arith::CmpIOp::create(builder, *predicate, a, b) : Value();
}

static Value buildUnary(Replacer &builder, Operation *op, Value x, Type type) {
  StringRef name = hloName(op);
  if (x.getType() == type &&
      llvm::is_contained({"broadcast_in_dim", "convert", "reshape"}, name))
    return x;
  if (!x.getType().isInteger() || !type.isInteger())
    return {};
  unsigned width = x.getType().getIntOrFloatBitWidth();
  auto constant = [&](const APInt &bits) -> Value {
    return arith::ConstantIntOp::create(builder, x.getType(), bits);
  };
  Value zero = constant(APInt::getZero(width));
  if (name == "convert") {
    if (type.isInteger(1))
      return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, x, zero);
    if (type.getIntOrFloatBitWidth() < width)
      return arith::TruncIOp::create(builder, type, x);
    return isUnsignedHlo(op->getOperand(0))
               ? Value(arith::ExtUIOp::create(builder, type, x))
               : arith::ExtSIOp::create(builder, type, x);
  }
  if (x.getType() != type)
    return {};
  if (name == "not")
    return arith::XOrIOp::create(builder, x,
                                 constant(APInt::getAllOnes(width)));
  if (name == "negate")
    return arith::SubIOp::create(builder, zero, x);
  if (name == "abs")
    return arith::MaxSIOp::create(builder, x,
                                  arith::SubIOp::create(builder, zero, x));
  if (name != "sign" || width == 1)
    return {};
  return arith::MinSIOp::create(
      builder,
      arith::MaxSIOp::create(builder, x, constant(APInt::getAllOnes(width))),
      constant(APInt(width, 1)));
}

static Value buildBinary(Replacer &builder, Operation *op, StringRef name,
                         Value a, Value b) {
  const auto *form = llvm::find_if(
      kBinaryForms, [&](const BinaryForm &one) { return one.name == name; });
  Type type = a.getType();
  if (form == std::end(kBinaryForms) || !type.isInteger() ||
      (type.isInteger(1) && !form->isBitwise))
    return {};
  // StableHLO may shift all bits out, as each of JAX's random keys does.
  bool shifts = name.starts_with("shift");
  Value amount = b;
  if (shifts)
    amount = arith::MinUIOp::create(
        builder, b,
        arith::ConstantIntOp::create(builder, type,
                                     type.getIntOrFloatBitWidth() - 1));
  OperationState state(op->getLoc(), isUnsignedHlo(op->getResult(0))
                                         ? form->asUnsigned
                                         : form->asSigned);
  state.addOperands({a, amount});
  state.addTypes(type);
  Value result = builder.OpBuilder::create(state)->getResult(0);
  if (!shifts || name.ends_with("arithmetic"))
    return result;
  return arith::SelectOp::create(
      builder,
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, amount, b),
      result, arith::ConstantIntOp::create(builder, type, 0));
}

static Value buildConstant(Replacer &builder, Operation *op, Type type) {
  auto value =
      dyn_cast_if_present<DenseIntOrFPElementsAttr>(findAttribute(op, "value"));
  if (!value || value.getType() != op->getResult(0).getType())
    return {};
  if (type.isInteger())
    return arith::ConstantIntOp::create(builder, type,
                                        value.getSplatValue<APInt>());
  return arith::ConstantOp::create(builder, value.getSplatValue<FloatAttr>());
}

/// Null if arith has no such op.
static Value buildScalar(Replacer &builder, Operation *op, Type type) {
  StringRef name = hloName(op);
  auto x = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return builder.cast(operand, scalarTypeOf(operand));
  });
  if (x.empty())
    return name == "constant" ? buildConstant(builder, op, type) : Value();
  if (x.size() == 1)
    return buildUnary(builder, op, x[0], type);
  if (name == "select")
    return x.size() == 3 && x[0].getType().isInteger(1) &&
                   x[1].getType() == type && x[2].getType() == type
               ? arith::SelectOp::create(builder, x[0], x[1], x[2])
               : Value();
  if (!llvm::all_equal(ValueRange(x).getTypes()))
    return {};
  if (name == "compare")
    return x.size() == 2 && type.isInteger(1)
               ? buildComparison(builder, op, x[0], x[1])
               : Value();
  if (x[0].getType() != type)
    return {};
  if (name != "clamp" || x.size() != 3)
    return x.size() == 2 ? buildBinary(builder, op, name, x[0], x[1]) : Value();
  Value raised = buildBinary(builder, op, "maximum", x[0], x[1]);
  return raised ? buildBinary(builder, op, "minimum", raised, x[2]) : Value();
}

bool importHloScalar(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumRegions() > 0 ||
      !scalarTypeOf(op->getResult(0)) ||
      !llvm::all_of(op->getOperands(), scalarTypeOf))
    return false;
  Replacer builder(op);
  Value result = buildScalar(builder, op, scalarTypeOf(op->getResult(0)));
  if (result)
    builder.replace(result);
  return result != nullptr;
}

} // namespace dtopt::foreign
