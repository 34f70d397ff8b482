// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks attributes, shapes and symbol references, and words their errors.

#include "Verification.h"

#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

double finiteNumber(Attribute value) {
  double number = numberOf(value).value_or(NAN);
  return std::isfinite(number) ? number : NAN;
}

bool isIntegerIn(Attribute value, int64_t low, int64_t high) {
  std::optional<int64_t> number = integerOf(value);
  return number && *number >= low && *number <= high;
}

bool isListOfAtLeast(Attribute value, int64_t low) {
  std::vector<int64_t> list = integersOf(value);
  return !list.empty() && *llvm::min_element(list) >= low;
}

bool areShapes(Attribute value) {
  auto list = dyn_cast<ArrayAttr>(value);
  return list && llvm::all_of(list, [](Attribute shape) {
           return integersOf(shape).size() == 2;
         });
}

bool holdsOneFloat(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (tensor && llvm::count(tensor.getShape(), 1) == tensor.getRank())
    type = tensor.getElementType();
  return isa<FloatType>(type);
}

AttributeChecker &AttributeChecker::check(StringRef name, const Twine &expected,
                                          function_ref<bool(Attribute)> isValid,
                                          DiagId id) {
  Attribute value = op->getAttr(name);
  if (valid && value && !isValid(value)) {
    error(op, id) << name << " must be " << expected << ", not "
                  << printToString(value);
    valid = false;
  }
  return *this;
}

AttributeChecker &AttributeChecker::check(StringRef name, ValueRange values,
                                          StringRef expected,
                                          function_ref<bool(Type)> isValid,
                                          DiagId id) {
  for (Type type : values.getTypes())
    if (valid && !isValid(type)) {
      error(op, id) << name << " must be " << expected << ", not "
                    << printToString(type);
      valid = false;
    }
  return *this;
}

AttributeChecker &AttributeChecker::flag(StringRef name) {
  return is<BoolAttr>(name, "true or false");
}

AttributeChecker &AttributeChecker::nonNegative(StringRef name) {
  return check(name, "a finite number, 0 or more",
               [](Attribute value) { return finiteNumber(value) >= 0; });
}

AttributeChecker &AttributeChecker::integer(StringRef name, int64_t low,
                                            int64_t high) {
  return check(name, "an integer from " + Twine(low) + " to " + Twine(high),
               [&](Attribute value) { return isIntegerIn(value, low, high); });
}

AttributeChecker &AttributeChecker::oneOf(StringRef name,
                                          ArrayRef<StringRef> choices) {
  return check(name, "\"" + llvm::join(choices, "\" or \"") + "\"",
               [&](Attribute value) {
                 auto text = dyn_cast<StringAttr>(value);
                 return text && llvm::is_contained(choices, text.getValue());
               });
}

std::string suggestName(StringRef name, ArrayRef<StringRef> known) {
  constexpr unsigned kMaxDistance = 3;
  auto distance = [&](StringRef other) {
    return name.edit_distance(other, true, kMaxDistance);
  };
  const StringRef *best =
      llvm::min_element(known, [&](StringRef a, StringRef b) {
        return distance(a) < distance(b);
      });
  if (best == known.end() || distance(*best) > kMaxDistance ||
      distance(*best) >= name.size())
    return "";
  return ("; did you mean '" + *best + "'?").str();
}

LogicalResult verifyKnownAttributes(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    StringRef name = attribute.getName();
    if (name.contains('.'))
      continue;
    auto known =
        llvm::to_vector_of<StringRef>(op->getName().getAttributeNames());
    return error(op, DiagId::UnknownAttribute)
           << op->getName().getStringRef() << " has no attribute '" << name
           << "'" << suggestName(name, known);
  }
  return success();
}

LogicalResult verifyDeclaration(Operation *op) {
  if (isa_and_present<ModuleOp>(op->getParentOp()))
    return success();
  return error(op, DiagId::BadSymbol)
         << op->getName().getStringRef() << " must stand directly in a module";
}

LogicalResult verifyShapeLimits(Operation *op, ShapedType type) {
  if (type.getRank() > kMaxDimensions)
    return error(op, DiagId::TooLarge)
           << "a shape has at most " << kMaxDimensions << " dimensions, not "
           << type.getRank();
  int64_t count = 1;
  for (int64_t extent : type.getShape())
    if (llvm::MulOverflow(count, std::max<int64_t>(extent, 1), count) ||
        count > kMaxElements)
      return error(op, DiagId::TooLarge)
             << printToString(type) << " has more than 2^48 elements";
  if (isa<VectorType>(type) && count > kMaxVectorElements)
    return error(op, DiagId::TooLarge)
           << printToString(type) << " has more than " << kMaxVectorElements
           << " elements; use a tensor";
  return success();
}

LogicalResult reportBadReference(Operation *user, Attribute name,
                                 Operation *found, StringRef expected) {
  InFlightDiagnostic diagnostic = error(user, DiagId::BadSymbol)
                                  << printToString(name) << " names no "
                                  << expected;
  if (found)
    diagnostic.attachNote(found->getLoc())
        << "it is this " << found->getName().getStringRef();
  return diagnostic;
}

} // namespace dtopt
