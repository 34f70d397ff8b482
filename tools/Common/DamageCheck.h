#ifndef DTOPT_TOOLS_COMMON_DAMAGECHECK_H
#define DTOPT_TOOLS_COMMON_DAMAGECHECK_H

#include "mlir/IR/Diagnostics.h"

namespace dtopt {

/// MLIR's reader of bytecode reports some damage and yet succeeds, and it does
/// not verify the builtin types and attributes that it makes. Create this
/// before reading.
class DamageCheck {
public:
  explicit DamageCheck(mlir::MLIRContext *context);

  /// Whether an op that has been read cannot be trusted.
  bool isDamaged(mlir::Operation *root) const;

private:
  bool sawError = false;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_DAMAGECHECK_H
