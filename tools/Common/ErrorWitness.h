#ifndef DTOPT_TOOLS_COMMON_ERRORWITNESS_H
#define DTOPT_TOOLS_COMMON_ERRORWITNESS_H

#include "mlir/IR/Diagnostics.h"

namespace dtopt {

/// Notes whether an error is reported while it lasts, and passes it on. MLIR's
/// reader of bytecode reports some damage, and yet succeeds.
class ErrorWitness {
public:
  explicit ErrorWitness(mlir::MLIRContext *context)
      : handler(context, [this](mlir::Diagnostic &diagnostic) {
          hasSeen |=
              diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error;
          return mlir::failure();
        }) {}

  bool sawError() const { return hasSeen; }

private:
  bool hasSeen = false;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_ERRORWITNESS_H
