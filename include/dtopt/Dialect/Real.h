// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Operator overloads for writing an update rule's arithmetic in C++.

#ifndef DTOPT_DIALECT_REAL_H
#define DTOPT_DIALECT_REAL_H

#include "dtopt/Dialect/Interfaces.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace dtopt {

/// A float, a vector or a rule's tensor, whose operators build IR, so that an
/// update rule reads like its formula.
struct Real {
  mlir::ImplicitLocOpBuilder &builder;
  mlir::Value value;

  operator mlir::Value() const { return value; } // NOLINT(*-explicit-*)

  /// A constant of the same type, or for a rule's tensor a number.
  Real constant(double number) const;
  Real roundedTo(mlir::Type type) const;
  /// What `body` makes of this and `others`. If any is a rule's tensor, it gets
  /// their elements, in a dtopt.map.
  Real map(mlir::ValueRange others,
           llvm::function_ref<mlir::Value(mlir::ValueRange)> body) const;
  template <typename Op, typename... Operands>
  Real apply(Operands... operands) const {
    auto create = [&]<size_t... Index>(mlir::ValueRange all,
                                       std::index_sequence<Index...>) {
      return Op::create(builder, all.front(), all[Index + 1]...);
    };
    return map(std::array<mlir::Value, sizeof...(Operands)>{operands...},
               [&](mlir::ValueRange all) -> mlir::Value {
                 return create(all, std::index_sequence_for<Operands...>());
               });
  }
};

Real operator+(Real a, mlir::Value b);
Real operator-(Real a, mlir::Value b);
Real operator*(Real a, mlir::Value b);
Real operator/(Real a, mlir::Value b);
Real operator+(Real a, double b);
Real operator-(double a, Real b);
Real operator*(double a, Real b);
Real operator/(double a, Real b);
Real sqrt(Real a);
Real max(Real a, mlir::Value b);
Real max(Real a, double b);
/// For scalars, and a whole `count`. It needs no math library.
Real pow(Real base, mlir::Value count);
/// `then` where `tested` compares so with zero, and elsewhere `otherwise`.
Real where(Real tested, mlir::arith::CmpFPredicate predicate, mlir::Value then,
           mlir::Value otherwise);

// For a rule's tensors.
Real aggregate(Aggregate kind, Real tensor,
               std::optional<Line> per = std::nullopt);
inline Real norm(Real tensor) { return aggregate(Aggregate::Norm, tensor); }
Real extent(mlir::ImplicitLocOpBuilder &builder, Dimension dimension);
/// The iteration, and the scale that goes with it.
Real orthogonalize(Real tensor, const Orthogonalization &iteration);
Real scaleOf(mlir::ImplicitLocOpBuilder &builder,
             const Orthogonalization &iteration);

} // namespace dtopt

#endif // DTOPT_DIALECT_REAL_H
