// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The shapes of a rule's values, and how each lies in memory.

#ifndef DTOPT_DIALECT_RULESHAPES_H
#define DTOPT_DIALECT_RULESHAPES_H

#include "dtopt/Dialect/Dialect.h"
#include "dtopt/Support/MatrixLayout.h"

namespace dtopt {

struct RuleShape {
  Extent height = Extent::One, width = Extent::One;

  static RuleShape weight() { return {Extent::Rows, Extent::Columns}; }
  /// A scalar's shape, unless `type` is a !dtopt.tensor.
  static RuleShape of(mlir::Type type);
  static RuleShape of(mlir::Value value) { return of(value.getType()); }
  mlir::Type type(mlir::MLIRContext *context) const;

  RuleShape transposed(bool is = true) const {
    return is ? RuleShape{width, height} : *this;
  }
  bool isNumber() const { return *this == RuleShape(); }
  bool isSquare() const { return height == width && !isNumber(); }
  /// Nothing if they do not broadcast.
  std::optional<RuleShape> joinedWith(RuleShape other) const;
  /// For a matrix of this shape.
  MatrixShape sizesFor(MatrixShape matrix) const;

  auto operator<=>(const RuleShape &) const = default;
};

/// No transpose moves data: a value lies in memory as it is, or transposed. So
/// vectors are rows, and a tensor with both extents is laid out as the weight.
/// The result says which it is for `value`, given that of its operands. It is
/// nothing for a map of square tensors that lie in different ways.
std::optional<bool>
isStoredTransposed(mlir::Value value,
                   llvm::function_ref<bool(mlir::Value)> ofOperand);

} // namespace dtopt

#endif // DTOPT_DIALECT_RULESHAPES_H
