// Proves that a module's programs cannot hang. docs/verifier.md gives the model
// and the argument.

#ifndef DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
#define DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace dtopt {

class Model;
struct GroupInfo;

struct VerifierOptions {
  bool unprovenIsError = true;
  bool launchOrderIsError = false;
};

/// Reports each program's first fault, and those that are independent of it.
/// Fails if any is an error.
llvm::LogicalResult verifyCommunication(const Model &model,
                                        VerifierOptions options);

/// Gives the same faults as JSON, each with the ops behind it, for tools that
/// word them in other terms. The form is internal; see Verifier/Evidence.h.
std::string describeFaults(const Model &model);

/// What the verifier has seen of the ops that meet, as far as it came.
struct Observations {
  bool isProved() const { return faults + unproven + launchOrders == 0; }

  /// How many of each it would report.
  int faults = 0, unproven = 0, launchOrders = 0;
  /// Whether it has followed every program to its end.
  bool hasSeenAll = true;
  /// For each receive and broadcast, the sends and roots that supply it.
  llvm::MapVector<mlir::Operation *, llvm::SmallSetVector<mlir::Operation *, 1>>
      senders;
  /// Where dynamic sizes meet that it cannot show to be equal.
  llvm::DenseSet<const GroupInfo *> groupsWithOpenSizes;
};

/// Verifies without reporting.
Observations observeCommunication(const Model &model);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
