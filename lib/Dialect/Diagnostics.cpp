// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The name of each diagnostic ID, as users see it in brackets.

#include "dtopt/Dialect/Diagnostics.h"

using namespace mlir;

namespace dtopt {

StringRef nameOfDiagId(DiagId id) {
  switch (id) {
  case DiagId::AmbiguousDivisor:
    return "ambiguous-divisor";
  case DiagId::AuditCohort:
    return "audit-cohort";
  case DiagId::AuditHang:
    return "audit-hang";
  case DiagId::AuditInFlight:
    return "audit-in-flight";
  case DiagId::AuditMatrix:
    return "audit-matrix";
  case DiagId::AuditNorm:
    return "audit-norm";
  case DiagId::AuditRoutine:
    return "audit-routine";
  case DiagId::AuditScale:
    return "audit-scale";
  case DiagId::AuditSlot:
    return "audit-slot";
  case DiagId::AuditSum:
    return "audit-sum";
  case DiagId::AuditUpdate:
    return "audit-update";
  case DiagId::AuditZero:
    return "audit-zero";
  case DiagId::BadAttribute:
    return "bad-attribute";
  case DiagId::BadBatch:
    return "bad-batch";
  case DiagId::BadColor:
    return "bad-color";
  case DiagId::BadEntry:
    return "bad-entry";
  case DiagId::BadGroup:
    return "bad-group";
  case DiagId::BadMesh:
    return "bad-mesh";
  case DiagId::BadOption:
    return "bad-option";
  case DiagId::BadPeer:
    return "bad-peer";
  case DiagId::BadPlan:
    return "bad-plan";
  case DiagId::BadRule:
    return "bad-rule";
  case DiagId::BadShard:
    return "bad-shard";
  case DiagId::BadSlice:
    return "bad-slice";
  case DiagId::BadSplit:
    return "bad-split";
  case DiagId::BadSymbol:
    return "bad-symbol";
  case DiagId::BadType:
    return "bad-type";
  case DiagId::CollectiveMismatch:
    return "collective-mismatch";
  case DiagId::Deadlock:
    return "deadlock";
  case DiagId::DivergentControl:
    return "divergent-control";
  case DiagId::DtypeMismatch:
    return "dtype-mismatch";
  case DiagId::GradientOrder:
    return "gradient-order";
  case DiagId::LabelMismatch:
    return "label-mismatch";
  case DiagId::LaunchOrder:
    return "launch-order";
  case DiagId::LrPrecision:
    return "lr-precision";
  case DiagId::MemoryCap:
    return "memory-cap";
  case DiagId::NotAMatrix:
    return "not-a-matrix";
  case DiagId::NotAMember:
    return "not-a-member";
  case DiagId::PassOrder:
    return "pass-order";
  case DiagId::ShapeMismatch:
    return "shape-mismatch";
  case DiagId::TooLarge:
    return "too-large";
  case DiagId::UnknownAttribute:
    return "unknown-attribute";
  case DiagId::Unplaceable:
    return "unplaceable";
  case DiagId::Unproven:
    return "unproven";
  case DiagId::UnsupportedOnTarget:
    return "unsupported-on-target";
  case DiagId::UnsupportedVersion:
    return "unsupported-version";
  case DiagId::Unwaited:
    return "unwaited";
  case DiagId::WrongDevice:
    return "wrong-device";
  }
  llvm_unreachable("every diagnostic ID has a name");
}

InFlightDiagnostic error(Location loc, DiagId id) {
  return emitError(loc) << "[" << nameOfDiagId(id) << "] ";
}

InFlightDiagnostic warning(Location loc, DiagId id) {
  return emitWarning(loc) << "[" << nameOfDiagId(id) << "] ";
}

} // namespace dtopt
