// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the verifier's checks return in place of a diagnostic.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_FINDING_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_FINDING_H

#include "Terms.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <memory>
#include <string>
#include <vector>

namespace dtopt {

/// A fault that is not reported yet, because splitting cases may clear it.
struct Finding {
  Finding(DiagId id, mlir::Location loc, std::string message)
      : id(id), loc(loc), message(std::move(message)) {}

  Finding &note(mlir::Location at, std::string text) {
    notes.emplace_back(at, std::move(text));
    return *this;
  }
  Finding &dependsOn(llvm::ArrayRef<const Term *> terms) {
    llvm::append_range(conditions, terms);
    return *this;
  }

  DiagId id;
  mlir::Location loc;
  std::string message;
  std::vector<std::pair<mlir::Location, std::string>> notes;
  /// Faults that were found with it, and that it cannot have caused.
  std::vector<Finding> others;
  /// The ops behind it, if it is one of several ranks. See Evidence.h.
  std::shared_ptr<const llvm::json::Object> evidence;
  /// The terms on which a case split might clear the fault.
  Terms conditions;
  /// If a case split finds another fault, this one is reported as its cause.
  bool isRootCause = false;
  /// It is unproven, and the search for other faults can go on as if it held.
  bool canBeTrusted = false;
};

/// Whether the diagnostic is about two matched ops that differ.
inline bool isMismatch(DiagId id) {
  return llvm::is_contained({DiagId::CollectiveMismatch, DiagId::DtypeMismatch,
                             DiagId::LabelMismatch, DiagId::ShapeMismatch},
                            id);
}

/// Keeps the earlier finding, unless only the later one is definite. Tells
/// whether `kept` is definite now.
inline bool keepFirstDefinite(std::optional<Finding> &kept,
                              const std::optional<Finding> &later) {
  if (!kept ||
      (later && kept->id == DiagId::Unproven && later->id != DiagId::Unproven))
    kept = later;
  return kept && kept->id != DiagId::Unproven;
}

/// The finding for `subject`, which had to be equal on several ranks and
/// depends on `values`. Null if nothing shows that those can differ.
std::optional<Finding> blameDivergence(mlir::Location loc,
                                       const std::string &subject,
                                       llvm::ArrayRef<const Term *> values);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_FINDING_H
