// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What one rank does in one program, as far as other ranks can tell.
//
// Both arms of a branch that cannot be decided are in the trace, each under its
// guard, and a loop of unknown length is there once.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_TRACE_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_TRACE_H

#include "Finding.h"
#include "dtopt/Dialect/ModuleInfo.h"

#include <deque>
#include <variant>

namespace dtopt {

/// One rank's part in a send and its receive, or in a collective.
struct Message {
  mlir::Operation *op;
  std::variant<TransferKind, GradientVerb> kind;
  const GroupInfo *group;
  /// The root or peer. A peer is a constant.
  const Term *peer = nullptr;
  std::optional<Reduction> reduction;
  mlir::RankedTensorType type;
  mlir::StringAttr label;
  /// For a gradient op, the indices of the cohorts that it acts on.
  mlir::DenseI32ArrayAttr cohorts;
  /// One for each dynamic dimension, null where it is not known.
  llvm::SmallVector<const Term *, 0> sizes;
  /// If all members get one result: what this one brings, if that is known, and
  /// the instance's own term for the result.
  const Term *operand = nullptr, *result = nullptr;
  /// A constant, for a message that matches only those with the same tag.
  const Term *tag = nullptr;
  /// What else another dialect's collectives must agree on, in words.
  mlir::StringAttr variant;

  bool is(TransferKind other) const { return kind == decltype(kind)(other); }
  bool isPointToPoint() const {
    return is(TransferKind::Send) || is(TransferKind::Recv);
  }
  bool isAlike(const Message &other) const {
    auto fields = [](const Message &m) {
      return std::tie(m.kind, m.group, m.peer, m.reduction, m.type, m.cohorts,
                      m.tag, m.variant);
    };
    return fields(*this) == fields(other) &&
           (!variant || getName() == other.getName()) &&
           (!label || !other.label || label == other.label);
  }
  /// "send", as the op was written.
  llvm::StringRef getName() const;
  /// "send in @pipe".
  std::string describe() const;
};

/// A round of an unrolled loop, inside a round of the next loop out.
struct Iteration {
  const Iteration *outer;
  uint64_t number;
};

/// " in iteration 3", " in iteration (2, 5)", or nothing outside any loop.
std::string describe(const Iteration *iteration);

struct Action {
  enum class Kind : uint8_t {
    Start,
    Wait,
    LeaveLoop,
    /// An op that was passed over. See Mismatches.h.
    Gap
  };

  Kind kind;
  mlir::Operation *op;
  const Term *guard;
  /// For a Wait, the index of its Start. For a LeaveLoop, that of the first
  /// action in the loop.
  size_t target = 0;
  llvm::SmallVector<Message, 0> messages;
  bool takesAllQueues = false;
  /// A Wait that the program does not have. See TraceFutures.cpp.
  bool isAssumed = false;
  const Iteration *iteration = nullptr;
};

/// A gradient op that all replicas of a color must run alike.
struct ReplicaStep {
  mlir::Operation *op;
  GradientVerb verb;
  const ColorInfo *color;
  mlir::DenseI32ArrayAttr cohorts;
  const Term *guard;
  Terms scalars;
};

struct Trace {
  Rank rank;
  std::vector<Action> actions;
  std::vector<ReplicaStep> replicaSteps;
  /// Why the trace ends early, if it does.
  std::optional<Finding> stop;
  /// What the actions point to.
  std::unique_ptr<std::deque<Iteration>> iterations;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_TRACE_H
