#ifndef DTOPT_DIALECT_REAL_H
#define DTOPT_DIALECT_REAL_H

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace dtopt {

/// A float or vector value whose operators build IR, so that an update rule
/// reads like its formula.
struct Real {
  mlir::ImplicitLocOpBuilder &builder;
  mlir::Value value;

  operator mlir::Value() const { return value; } // NOLINT(*-explicit-*)

  /// A constant of the same type.
  Real constant(double number) const;
  Real roundedTo(mlir::Type type) const;
  template <typename Op, typename... Operands>
  Real apply(Operands... operands) const {
    return {builder, Op::create(builder, value, mlir::Value(operands)...)};
  }
};

Real operator+(Real a, mlir::Value b);
Real operator-(Real a, mlir::Value b);
Real operator*(Real a, mlir::Value b);
Real operator/(Real a, mlir::Value b);
Real operator-(double a, Real b);
Real operator*(double a, Real b);
Real operator/(double a, Real b);
Real sqrt(Real a);
/// For scalars, and a whole `count`. It needs no math library.
Real pow(Real base, mlir::Value count);

} // namespace dtopt

#endif // DTOPT_DIALECT_REAL_H
