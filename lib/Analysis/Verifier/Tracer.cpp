// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Traces entries, blocks and calls, within a budget of ops.

#include "Tracer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

/// Regions and calls inside each other. The tracer recurses on the C++ stack.
constexpr int64_t kMaxTracedNesting = 512;
constexpr int64_t kComputationBudget = 50'000;
/// Passing over this many ops costs as much as running one.
constexpr int64_t kSkipsPerOp = 64;
constexpr int64_t kMaxRecords = 4'000'000, kMaxTermWeight = 6'000'000;
/// What each rank adds to both.
constexpr int64_t kRoomPerRank = 8;

std::string describe(const Iteration *iteration) {
  SmallVector<uint64_t> numbers;
  for (; iteration; iteration = iteration->outer)
    numbers.insert(numbers.begin(), iteration->number);
  if (numbers.empty())
    return "";
  return formatv(numbers.size() == 1 ? " in iteration {0}"
                                     : " in iteration ({0})",
                 llvm::make_range(numbers.begin(), numbers.end()));
}

LogicalResult Tracer::stop(Finding finding) {
  if (iteration)
    finding.note(finding.loc, "this happens" + describe(iteration));
  trace.stop = finding.dependsOn(guard);
  return failure();
}

void Tracer::spendOnItems(size_t count) {
  context.budget -= static_cast<int64_t>(count) / kSkipsPerOp;
}

LogicalResult Tracer::spend(Operation *op) {
  int64_t room = kRoomPerRank * context.reachedRanks;
  if (context.records > kMaxRecords + room ||
      terms.getWeight() > kMaxTermWeight + room)
    context.budget = 0;
  // Each may become a part of a term.
  context.budget -= (op->getNumOperands() + op->getNumResults()) / 8;
  if (--context.budget >= 0 &&
      (!computationBudget || --*computationBudget >= 0))
    return success();
  trace.stop = Finding(DiagId::Unproven, op->getLoc(),
                       "the program runs more ops than the verifier follows, "
                       "which stopped here; is a loop endless?");
  return failure();
}

/// A value that was not traced could be anything.
const Term *Tracer::termOf(Value value) {
  const Term *&term = values[value];
  if (!term)
    term = privateValue(value, Divergence::PerRank);
  return term;
}

Terms Tracer::lookup(ValueRange range) {
  return llvm::map_to_vector<4>(range,
                                [&](Value value) { return termOf(value); });
}

Trace Tracer::run(const Entry *entry) && {
  spendOnItems(moduleInfo.cohorts.size() + moduleInfo.colors.size());
  Operation *place = moduleInfo.meshOp;
  if (entry)
    place = entry->function;
  if (succeeded(spend(place)) && entry)
    runEntry(*entry);
  return std::move(trace);
}

void Tracer::runEntry(const Entry &entry) {
  using Kind = GradientState::Kind;
  FunctionOpInterface function = entry.function;
  state.gradients.assign(moduleInfo.cohorts.size(),
                         {entry.takesSyncedGrads ? Kind::Synced : Kind::Local});
  Terms arguments;
  for (unsigned index = 0; index < function.getNumArguments(); ++index)
    arguments.push_back(argumentValue(function, index));
  if (!context.reach.matters(function) ||
      succeeded(runRegion(function.getFunctionBody(), arguments))) {
    if (!state.pending.empty()) {
      Location start = trace.actions[state.pending.begin()->first].op->getLoc();
      trace.stop = Finding(DiagId::Unwaited, start,
                           moduleInfo.describe(trace.rank) +
                               " returns without waiting for this batch")
                       .note(start, "pass its future to one dtopt.wait");
    }
    for (const Cohort &cohort : moduleInfo.cohorts)
      if (entry.leavesSyncedGrads && cohort.rule && holds(cohort) &&
          !trace.stop)
        (void)checkGradients(function, cohort, Kind::Synced, attr::kGradsOut);
  }
}

ArrayRef<TracedOp> Tracer::findTracedOps(Block &block) {
  auto [entry, isNew] = context.tracedOps.try_emplace(&block);
  if (isNew)
    for (Operation &op : block.without_terminator())
      if (bool matters = context.reach.matters(&op);
          matters || context.demand.needsResultOf(&op))
        entry->second.push_back({&op, matters, findSoleHolders(&op)});
  return entry->second;
}

/// Gives the operands of the block's terminator.
Tracer::Results Tracer::runBlock(Block &block,
                                 ArrayRef<const Term *> arguments) {
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  if (nesting > kMaxTracedNesting)
    return stop({DiagId::Unproven, block.getParentOp()->getLoc(),
                 "calls and regions nest deeper than the verifier follows; is "
                 "a recursion endless?"});
  if (failed(spend(block.getParentOp())))
    return failure();
  for (auto [argument, term] : llvm::zip(block.getArguments(), arguments))
    values[argument] = term;
  // With many experts, nearly all ops are on buckets of other ranks.
  const RankSet *others = nullptr;
  int64_t skips = 0;
  for (auto [op, matters, only] : findTracedOps(block)) {
    if (only &&
        (only == others || !only->contains(moduleInfo.mesh, trace.rank))) {
      others = only;
      context.budget -= ++skips % kSkipsPerOp == 0 ? 1 : 0;
      continue;
    }
    if (failed(spend(op)))
      return failure();
    Results results = !matters && !computationBudget  ? runComputation(op)
                      : matters && context.leavesGaps ? runLeavingGap(op)
                                                      : runOp(op);
    if (failed(results))
      return failure();
    if (op->hasAttr(attr::kUniform))
      results = promisedResults(op);
    for (auto [result, term] : llvm::zip(op->getResults(), *results))
      values[result] = term;
  }
  if (!block.mightHaveTerminator())
    return Terms();
  if (context.reach.findActing(&block.back()))
    return runForeign(&block.back());
  return lookup(block.back().getOperands());
}

Tracer::Results Tracer::runRegion(Region &region, const Terms &arguments) {
  if (region.empty())
    return Terms();
  if (!region.hasOneBlock())
    return stop({DiagId::Unproven, region.front().back().getLoc(),
                 "the verifier cannot turn these jumps into branches and "
                 "loops; use cf's jumps, or scf"});
  return runBlock(region.front(), arguments);
}

Tracer::Results Tracer::runLeavingGap(Operation *op) {
  llvm::SaveAndRestore outerGuard(guard);
  size_t first = trace.actions.size();
  Results results = runOp(op);
  if (succeeded(results) || context.budget < 0)
    return results;
  trace.stop.reset();
  state.pending.clear();
  trace.actions.resize(std::min(first, trace.actions.size()));
  trace.actions.push_back({Action::Kind::Gap, op, outerGuard.get()});
  return unknownResults(op, {});
}

/// As if each might run, or might not.
Tracer::Results Tracer::runRegionsOnce(Operation *op) {
  for (Region &region : op->getRegions()) {
    const Term *perhaps =
        terms.make({.kind = Term::Kind::Source,
                    .numbers = {trace.rank, privateValues++, -2},
                    .divergence = Divergence::Unknown,
                    .origin = op->getLoc()});
    llvm::SaveAndRestore inside(guard, terms.guardWith(guard, perhaps));
    if (failed(runRegion(region, {})))
      return failure();
  }
  return unknownResults(op, {});
}

Tracer::Results Tracer::runCall(Operation *call, FunctionOpInterface callee) {
  Terms arguments = lookup(cast<CallOpInterface>(call).getArgOperands());
  if (arguments.size() != callee.getNumArguments() ||
      call->getNumResults() != callee.getNumResults())
    return runForeign(call);
  llvm::SaveAndRestore frame(values, decltype(values)());
  llvm::SaveAndRestore path(callPath, llvm::hash_combine(callPath, call));
  return runRegion(callee.getFunctionBody(), arguments);
}

Tracer::Results Tracer::runForeign(Operation *op) {
  Operation *actor = context.reach.findActing(op);
  if (actor && context.leavesGaps && op->isProperAncestor(actor))
    return runRegionsOnce(op);
  if (actor)
    return stop(
        Finding(DiagId::Unproven, actor->getLoc(),
                formatv("this {0} is reached through {1}, and nothing says "
                        "how often each rank runs it",
                        foreign::nameOf(actor), op->getName().getStringRef()))
            .note(op->getLoc(), "move it out of this op, or use scf.if, "
                                "scf.for and direct calls"));
  if (context.reach.matters(op)) {
    WalkResult checks = op->walk([&](Operation *inner) -> WalkResult {
      if (auto rank = dyn_cast<RankOp>(inner))
        return LogicalResult(runRank(rank));
      if (isa<ReadOp, StepCountOp, RescaleOp>(inner))
        return LogicalResult(runOp(inner));
      return WalkResult::advance();
    });
    if (checks.wasInterrupted())
      return failure();
  }
  return evaluate(op);
}

/// Code that only computes need not be followed to its end: as a whole, it is
/// still a function of its inputs or an unknown op.
Tracer::Results Tracer::runComputation(Operation *op) {
  llvm::SaveAndRestore limit(computationBudget, {kComputationBudget});
  llvm::SaveAndRestore outerGuard(guard);
  Results results = runOp(op);
  if (succeeded(results) || context.budget < 0)
    return results;
  trace.stop.reset();
  return evaluate(op);
}

Tracer::Results Tracer::runOp(Operation *op) {
  auto arm = [&](Region &region) {
    return [this, &region] { return runRegion(region, {}); };
  };
  Results results =
      TypeSwitch<Operation *, Results>(op)
          .Case([&](RankOp rank) { return runRank(rank); })
          .Case([&](RescaleOp rescale) -> Results {
            if (failed(checkHolds(
                    op, *moduleInfo.findParam(rescale.getParamAttr()))))
              return failure();
            return Terms();
          })
          .Case<ReadOp, StepCountOp>(
              [&](auto read) { return runRead(op, read.getParamAttr()); })
          .Case([&](foreign::LocalOp local) { return runLocal(local); })
          .Case([&](foreign::UnusedOp unused) {
            return Terms{terms.make({.kind = Term::Kind::Unused,
                                     .tag = TypeAttr::get(unused.getType()),
                                     .type = unused.getType()})};
          })
          .Case([&](foreign::UnprovenOp unproven) {
            return stop(
                {DiagId::Unproven, op->getLoc(), unproven.getReason().str()});
          })
          .Case([&](StartOp start) { return runStart(start); })
          .Case([&](WaitOp wait) { return runWait(wait); })
          .Case([&](CommunicationOpInterface one) { return runBlocking(one); })
          .Case([&](GradientOpInterface one) { return runGradientOp(one); })
          .Case([&](scf::IfOp branch) {
            return runBranch(op, termOf(branch.getCondition()),
                             arm(branch.getThenRegion()),
                             arm(branch.getElseRegion()));
          })
          .Case([&](scf::IndexSwitchOp choice) { return runSwitch(choice, 0); })
          .Case([&](scf::ForOp loop) { return runFor(loop); })
          .Case([&](scf::WhileOp loop) { return runWhile(loop); })
          .Case([&](scf::ExecuteRegionOp scope) {
            return runRegion(scope.getRegion(), {});
          })
          .Default([&](Operation *) {
            if (bucketOp &&
                isa_and_present<sched::DtschedDialect>(op->getDialect()))
              return runScheduled(op);
            FunctionOpInterface callee = context.reach.findCallee(op);
            return callee ? runCall(op, callee) : runForeign(op);
          });
  if (succeeded(results) && results->size() != op->getNumResults())
    return evaluate(op);
  return results;
}

} // namespace dtopt
