// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Proves that a module's programs cannot hang. docs/verifier.md gives the queue
// model and the argument.

#ifndef DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
#define DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <set>

namespace dtopt {

class ModuleInfo;
struct GroupInfo;

/// A module with its ModuleInfo, or one with no dtopt.mesh, whose communication
/// is all of other dialects.
struct VerifierInput {
  VerifierInput(const ModuleInfo &moduleInfo); // NOLINT(*-explicit-constructor)
  VerifierInput(mlir::ModuleOp module, const ModuleInfo *moduleInfo,
                unsigned ranks)
      : module(module), moduleInfo(moduleInfo), ranks(ranks) {}

  mlir::ModuleOp module;
  const ModuleInfo *moduleInfo;
  /// The job's size if the module does not state it, or 0 if nobody has.
  unsigned ranks = 0;
};

struct VerifierOptions {
  bool unprovenIsError = true;
  bool launchOrderIsError = false;
  /// Whether the single queue takes a batch as a device library would: one
  /// collective at a time, or some messages of one group.
  bool splitsBatches = false;
};

/// Reports each program's first fault, and those that are independent of it.
/// Fails if any is an error.
llvm::LogicalResult verifyCommunication(VerifierInput input,
                                        VerifierOptions options);

/// Gives the same faults as JSON, each with the ops behind it, for tools that
/// word them in other terms. The form is internal; see Verifier/Evidence.h.
std::string describeFaults(VerifierInput input);

/// Whether an entry leads to an op that communicates or changes gradients.
/// Without one, a module passes although nothing has been proved.
bool hasOpsToVerify(VerifierInput input);

/// For each op in a dtopt.start, the number of its launch within the batch.
using Launches = llvm::DenseMap<mlir::Operation *, int64_t>;
/// By how many batches an op's partners come after the first partners of its
/// batch, over all its runs.
struct Delay {
  int64_t least = 0, total = 0;
};
using Delays = llvm::DenseMap<mlir::Operation *, Delay>;

/// What the verifier has seen of the matched ops, as far as it got.
struct Observations {
  bool isProved() const { return faults + unproven + launchOrders == 0; }

  /// How many of each it would report.
  int faults = 0, unproven = 0, launchOrders = 0;
  /// Whether it has followed every program to its end.
  bool hasSeenAll = true;
  /// For each receive and broadcast, the sends and roots that supply it.
  llvm::MapVector<mlir::Operation *, llvm::SmallSetVector<mlir::Operation *, 1>>
      senders;
  /// The groups in which it cannot show matched ops' dynamic sizes to be equal.
  llvm::DenseSet<const GroupInfo *> groupsWithOpenSizes;
  /// The positions of each group's senders and their receivers.
  llvm::DenseMap<const GroupInfo *, std::set<std::array<int64_t, 2>>> pairs;
  Delays delays;
  /// If batches are split. Without a fault, they finish in a single queue.
  Launches launches;
};

/// Verifies without reporting.
Observations observeCommunication(const ModuleInfo &moduleInfo,
                                  bool splitsBatches = false);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_COMMUNICATIONVERIFIER_H
