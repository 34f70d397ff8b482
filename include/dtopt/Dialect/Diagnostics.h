// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The IDs that start every diagnostic, such as [deadlock]. docs/diagnostics.md
// explains them.

#ifndef DTOPT_DIALECT_DIAGNOSTICS_H
#define DTOPT_DIALECT_DIAGNOSTICS_H

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Operation.h"

#include <string>

namespace dtopt {

enum class DiagId : uint8_t {
  AmbiguousDivisor,
  AuditCohort,
  AuditHang,
  AuditInFlight,
  AuditMatrix,
  AuditNorm,
  AuditRoutine,
  AuditScale,
  AuditSlot,
  AuditSum,
  AuditUpdate,
  AuditZero,
  BadAttribute,
  BadBatch,
  BadColor,
  BadEntry,
  BadGroup,
  BadMesh,
  BadOption,
  BadPeer,
  BadPlan,
  BadRule,
  BadShard,
  BadSlice,
  BadSplit,
  BadSymbol,
  BadType,
  CollectiveMismatch,
  Deadlock,
  DivergentControl,
  DtypeMismatch,
  GradientOrder,
  LabelMismatch,
  LaunchOrder,
  LrPrecision,
  MemoryCap,
  NotAMatrix,
  NotAMember,
  PassOrder,
  ShapeMismatch,
  TooLarge,
  UnknownAttribute,
  Unplaceable,
  Unproven,
  UnsupportedOnTarget,
  UnsupportedVersion,
  Unwaited,
  WrongDevice,
};

llvm::StringRef nameOfDiagId(DiagId id);

mlir::InFlightDiagnostic error(mlir::Location loc, DiagId id);
mlir::InFlightDiagnostic warning(mlir::Location loc, DiagId id);
inline mlir::InFlightDiagnostic error(mlir::Operation *op, DiagId id) {
  return error(op->getLoc(), id);
}

/// A type or attribute as it is written, without the quotes that a diagnostic
/// would add.
template <typename T>
std::string printToString(const T &printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

} // namespace dtopt

#endif // DTOPT_DIALECT_DIAGNOSTICS_H
