// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Runs one rank's entry on terms instead of numbers, and records its trace.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_TRACER_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_TRACER_H

#include "Demand.h"
#include "EqualResults.h"
#include "Import/ForeignOps.h"
#include "Launches.h"
#include "dtopt/Schedule/Ops.h"
#include "llvm/ADT/SmallBitVector.h"

#include <map>

namespace mlir::scf {
class ForOp;
class IndexSwitchOp;
class WhileOp;
} // namespace mlir::scf

namespace dtopt {

/// An op that the tracer has to run.
struct TracedOp {
  mlir::Operation *op;
  /// Whether it is run for more than its results.
  bool matters;
  /// If not null, it does nothing on other ranks than these.
  const RankSet *only;
};

/// What the tracers of all ranks share.
struct TraceContext {
  TraceContext(const ModuleInfo &moduleInfo, const Reach &reach,
               const Demand &demand, TermTable &terms, int64_t budget)
      : moduleInfo(moduleInfo), reach(reach), demand(demand), terms(terms),
        budget(budget) {}

  const ModuleInfo &moduleInfo;
  const Reach &reach;
  const Demand &demand;
  TermTable &terms;

  /// Ops that may still be traced. It bounds the time.
  int64_t budget;
  /// Messages and replicas' steps in the traces at hand. They bound the memory.
  int64_t records = 0;
  /// Each raises the bounds a little, so that a short program fits on any mesh.
  int64_t reachedRanks = 0;
  /// If not null, each part of a batch is traced as a batch of its own.
  const Launches *launches = nullptr;
  enum class Unrolling : uint8_t { None, Modest, All };
  /// Of the loops whose length is known.
  Unrolling unrolling = Unrolling::Modest;
  bool summarizedLongLoop = false;
  /// Whether an op that cannot be followed leaves a Gap, and ends no trace.
  bool leavesGaps = false;
  /// For a Trips, a condition that holds in some round, if the loop has any.
  llvm::DenseMap<const Term *, const Term *> inSomeRound;
  EqualResults equalResults;
  /// The results that others are taken to equal.
  llvm::DenseSet<const Term *> representatives;

  // Caches.
  llvm::DenseMap<mlir::Operation *, mlir::Attribute> opKeys;
  llvm::DenseSet<mlir::Operation *> fastMathOps;
  /// Null for an undefined result.
  llvm::DenseMap<const Term *, const Term *> folded;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<const Cohort *>> selected;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::OpFoldResult, 1>>
      extents;
  llvm::DenseMap<const Cohort *, bool> hasCuts;
  std::map<mlir::Block *, std::vector<TracedOp>> tracedOps;
};

/// The constant that `value` adds to `base` with no signed overflow, by the
/// flags of its op. Without such an op, `base` is `value`.
struct Offset {
  mlir::Value base;
  int64_t amount;
};
Offset findExactOffset(mlir::Value value);

class Tracer {
public:
  Tracer(TraceContext &context, Rank rank)
      : context(context), moduleInfo(context.moduleInfo), terms(context.terms),
        trace{rank}, guard(terms.emptyGuard()) {}

  /// `entry` is null for a rank that has none.
  Trace run(const Entry *entry) &&;

private:
  using Results = mlir::FailureOr<Terms>;
  using Arm = llvm::function_ref<Results()>;
  using Round = llvm::function_ref<Results(Terms carried)>;

  struct GradientState {
    enum class Kind : uint8_t { Local, Synced, Either } kind;
    /// For Either, the condition or trip count that decides.
    const Term *cause = nullptr;
    /// The op that left them so.
    mlir::Operation *setBy = nullptr;
  };
  struct Counter {
    int64_t next = 0;
    /// It has counted something that may not happen.
    bool isUncertain = false;
  };
  /// The Start actions not yet waited for, and the name of the one future that
  /// may wait for each.
  using Pending = std::map<size_t, int64_t>;
  /// What a branch or a loop has to merge.
  struct State {
    /// By cohort.
    std::vector<GradientState> gradients;
    Pending pending;
    llvm::DenseMap<const void *, Counter> counters;
  };

  // Tracer.cpp
  mlir::LogicalResult stop(Finding finding);
  mlir::LogicalResult spend(mlir::Operation *op);
  /// Accounts for a pass over this many cohorts, operands or the like.
  void spendOnItems(size_t count);
  const Term *termOf(mlir::Value value);
  Terms lookup(mlir::ValueRange values);
  void runEntry(const Entry &entry);
  Results runBlock(mlir::Block &block, llvm::ArrayRef<const Term *> arguments);
  Results runRegion(mlir::Region &region, const Terms &arguments);
  Results runOp(mlir::Operation *op);
  Results runComputation(mlir::Operation *op);
  Results runCall(mlir::Operation *call, mlir::FunctionOpInterface callee);
  Results runForeign(mlir::Operation *op);
  Results runLeavingGap(mlir::Operation *op);
  Results runRegionsOnce(mlir::Operation *op);

  // TraceBranches.cpp
  mlir::LogicalResult checkDefined(mlir::Operation *branch, const Term *choice);
  Results runBranch(mlir::Operation *op, const Term *condition, Arm whenTrue,
                    Arm whenFalse);
  Results runSwitch(mlir::scf::IndexSwitchOp op, size_t firstCase);
  bool mergeAlikeArms(size_t first, size_t second, const Term *firstGuard,
                      const Term *secondGuard);
  Terms findResultsFrom(size_t first) const;
  void forgetResults(mlir::Operation *branch, const Terms &results,
                     size_t firstStep);
  void joinGradients(llvm::ArrayRef<GradientState> other, const Term *cause);

  // TraceLoops.cpp
  Results runFor(mlir::scf::ForOp loop);
  Results runWhile(mlir::scf::WhileOp loop);
  Results summarizeLoop(mlir::Operation *loop, const Terms &initial,
                        Round round,
                        llvm::function_ref<Terms(const Terms &)> lengthOf,
                        const Term *inSomeRound, bool runsAtLeastOnce);
  Terms findLength(mlir::scf::ForOp loop, const Terms &bounds);
  const Iteration *enterIteration(mlir::Operation *loop, uint64_t number);

  // TraceFutures.cpp
  const Term *makeFuture(size_t start);
  bool isPending(const Term *future) const;
  void assumeWait(mlir::Operation *loop, const Term *future);
  Results runRoundWithFutures(mlir::Operation *loop, Terms carried, Round round,
                              llvm::SmallBitVector &replaced);

  // TraceValues.cpp
  const Term *privateValue(mlir::Value value, Divergence divergence);
  const Term *undefinedValue(mlir::Value value, mlir::Location origin);
  /// Equal on the ranks that give the same `tag`, `scope` and `count`.
  const Term *sharedValue(mlir::Value value, mlir::Attribute tag, int64_t scope,
                          Counter count, Divergence divergence);
  Counter advance(const void *counted);
  const Term *argumentValue(mlir::FunctionOpInterface function, unsigned index);
  Terms unknownResults(mlir::Operation *op, const Terms &inputs);
  Terms promisedResults(mlir::Operation *op);
  Terms evaluate(mlir::Operation *op);
  const Term *evaluateLogic(mlir::Operation *op, const Terms &inputs);
  const Term *apply(mlir::Operation *op, const Terms &inputs, unsigned result);
  const Term *applyToEachArm(mlir::Operation *op, Terms inputs);
  Results runLocal(foreign::LocalOp op);

  // TraceArithmetic.cpp
  const Term *evaluateArithmetic(mlir::Operation *op, const Terms &inputs);
  const Term *evaluateComparison(mlir::Operation *op, const Terms &inputs);
  const Term *evaluateAffine(mlir::AffineExpr expression, unsigned dims,
                             const Terms &inputs);

  // TraceCommunication.cpp
  mlir::FailureOr<const GroupInfo *> enterGroup(mlir::Operation *op,
                                                mlir::FlatSymbolRefAttr name);
  Results runRank(RankOp op);
  mlir::LogicalResult checkShapes(const Message &message,
                                  const Transfer &transfer);
  mlir::LogicalResult checkPeer(const Message &message);
  Results addMessage(CommunicationOpInterface op, Action &batch);
  void runToCompletion(Action batch);
  Results runBlocking(CommunicationOpInterface op);
  Results runStart(StartOp op);
  Results runWait(WaitOp op);

  // TraceGradients.cpp
  bool holds(const Cohort &cohort) const {
    return cohort.holders->contains(moduleInfo.mesh, trace.rank);
  }
  llvm::ArrayRef<TracedOp> findTracedOps(mlir::Block &block);
  /// The ranks that a gradient op concerns, if they are one set of holders.
  const RankSet *findSoleHolders(mlir::Operation *op) const;
  mlir::LogicalResult checkHolds(mlir::Operation *op, const ParamInfo &param);
  mlir::LogicalResult checkGradients(mlir::Operation *op, const Cohort &cohort,
                                     GradientState::Kind needed,
                                     llvm::StringRef user);
  Results runRead(mlir::Operation *op, mlir::FlatSymbolRefAttr name);
  Results runGradientOp(GradientOpInterface op);
  mlir::LogicalResult runOnColor(GradientOpInterface op,
                                 llvm::ArrayRef<const Cohort *> cohorts);
  bool hasCuts(const Cohort &cohort);
  void runCollectives(mlir::Operation *op, GradientVerb verb,
                      llvm::ArrayRef<const Cohort *> cohorts);

  // TraceRoutines.cpp
  mlir::LogicalResult runRoutine(mlir::Operation *op,
                                 mlir::FunctionOpInterface routine,
                                 const Cohort *cohort);
  Results runScheduled(mlir::Operation *op);
  Results runCollective(sched::CollectiveOpInterface op);
  const GroupInfo *findEnclosing(sched::GroupKind kind) const;
  const Term *agreedValue(mlir::Operation *op, const GroupInfo *among);

  TraceContext &context;
  const ModuleInfo &moduleInfo;
  TermTable &terms;
  /// The op whose routine is running, and the cohort of its bucket.
  mlir::Operation *bucketOp = nullptr;
  const Cohort *bucketCohort = nullptr;
  Trace trace;
  State state;
  const Term *guard;
  /// The values of the function that is running.
  llvm::DenseMap<mlir::Value, const Term *> values;
  /// What waiting for each future gives, where that is known.
  llvm::DenseMap<const Term *, Terms> yielded;
  const Iteration *iteration = nullptr;
  int64_t futureNames = 0, privateValues = 0, loopDepth = 0, nesting = 0;
  /// Tells apart the chains of calls that lead to the running function.
  llvm::hash_code callPath = 0;
  /// The product of the lengths of the unrolled loops around the current op.
  uint64_t unrolledRounds = 1;
  /// Inside code that only computes, the ops left before it is given up.
  std::optional<int64_t> computationBudget;
};

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_TRACER_H
