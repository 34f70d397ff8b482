// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks that several ops' verifiers share.

#ifndef DTOPT_LIB_DIALECT_VERIFICATION_H
#define DTOPT_LIB_DIALECT_VERIFICATION_H

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Dialect/RuleInfo.h"

namespace dtopt {

// The conditions of Constraints.td.

/// NaN, which fails every comparison, unless `value` is a finite number.
double finiteNumber(mlir::Attribute value);
bool isIntegerIn(mlir::Attribute value, int64_t low, int64_t high);
/// It has one or more integers, and none below `low`.
bool isListOfAtLeast(mlir::Attribute value, int64_t low);
bool areCoefficients(mlir::Attribute value);
bool areShapes(mlir::Attribute value);
bool holdsOneFloat(mlir::Type type);

/// Checks an op's optional attributes and its types in a chain, and reports the
/// first fault.
class AttributeChecker {
public:
  explicit AttributeChecker(mlir::Operation *op) : op(op) {}

  /// `expected` completes "must be ...".
  AttributeChecker &check(llvm::StringRef name, const llvm::Twine &expected,
                          llvm::function_ref<bool(mlir::Attribute)> isValid,
                          DiagId id = DiagId::BadAttribute);
  AttributeChecker &check(llvm::StringRef name, mlir::ValueRange values,
                          llvm::StringRef expected,
                          llvm::function_ref<bool(mlir::Type)> isValid,
                          DiagId id);
  template <typename Kind>
  AttributeChecker &is(llvm::StringRef name, const llvm::Twine &expected) {
    return check(name, expected, llvm::IsaPred<Kind>);
  }
  AttributeChecker &flag(llvm::StringRef name);
  AttributeChecker &nonNegative(llvm::StringRef name);
  AttributeChecker &integer(llvm::StringRef name, int64_t low, int64_t high);
  AttributeChecker &oneOf(llvm::StringRef name,
                          llvm::ArrayRef<llvm::StringRef> choices);

  mlir::LogicalResult result() const { return mlir::success(valid); }

private:
  mlir::Operation *op;
  bool valid = true;
};

/// "; did you mean 'x'?" if one of `known` is close to `name`.
std::string suggestName(llvm::StringRef name,
                        llvm::ArrayRef<llvm::StringRef> known);

/// Declarations stand directly in a module.
mlir::LogicalResult verifyDeclaration(mlir::Operation *op);
/// Refuses a shape with too many dimensions or elements.
mlir::LogicalResult verifyShapeLimits(mlir::Operation *op,
                                      mlir::ShapedType type);
mlir::LogicalResult verifyTransfer(CommunicationOpInterface op);
mlir::LogicalResult verifyGradientTargets(GradientOpInterface op,
                                          mlir::SymbolTableCollection &symbols);

/// Reports that `name`, which is `found` or nothing, is not what `user` needs.
mlir::LogicalResult reportBadReference(mlir::Operation *user,
                                       mlir::Attribute name,
                                       mlir::Operation *found,
                                       llvm::StringRef expected);

template <typename Declaration>
mlir::LogicalResult verifyReference(mlir::Operation *user,
                                    mlir::FlatSymbolRefAttr name,
                                    mlir::SymbolTableCollection &symbols) {
  if (!name)
    return mlir::success();
  mlir::Operation *found = lookUp(symbols, user, name);
  if (llvm::isa_and_present<Declaration>(found))
    return mlir::success();
  return reportBadReference(user, name, found, Declaration::getOperationName());
}

inline mlir::LogicalResult
verifyOptimizerReference(mlir::Operation *user, mlir::FlatSymbolRefAttr name,
                         mlir::SymbolTableCollection &symbols) {
  mlir::Operation *found = lookUp(symbols, user, name);
  if (!name || (found && isOptimizer(found)))
    return mlir::success();
  return reportBadReference(user, name, found, "optimizer");
}

} // namespace dtopt

#endif // DTOPT_LIB_DIALECT_VERIFICATION_H
