// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Traces both arms of an undecided branch, and merges them if they are alike.

#include "Tracer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

/// If the actions from `first` and from `second` on are alike, keeps one copy,
/// which then happens whichever way the branch goes.
bool Tracer::mergeAlikeArms(size_t first, size_t second, const Term *firstGuard,
                            const Term *secondGuard) {
  size_t length = second - first;
  if (trace.actions.size() - second != length)
    return false;
  auto moved = [&](size_t index) {
    return index >= second ? index - length : index;
  };
  auto withoutArm = [&](const Term *inner, const Term *arm) {
    const Term *rest = guard;
    for (const Term *literal : inner->operands)
      if (!llvm::is_contained(arm->operands, literal))
        rest = terms.guardWith(rest, literal);
    return rest;
  };
  MutableArrayRef<Action> kept =
      MutableArrayRef(trace.actions).slice(first, length);
  ArrayRef<Action> dropped = ArrayRef(trace.actions).drop_front(second);
  for (auto [a, b] : llvm::zip(kept, dropped))
    if (a.kind != b.kind || a.kind == Action::Kind::Gap ||
        withoutArm(a.guard, firstGuard) != withoutArm(b.guard, secondGuard) ||
        a.target != moved(b.target) || a.takesAllQueues != b.takesAllQueues ||
        a.isAssumed != b.isAssumed ||
        !llvm::equal(a.messages, b.messages, std::mem_fn(&Message::isAlike)))
      return false;
  for (auto [a, b] : llvm::zip(kept, dropped)) {
    a.guard = withoutArm(a.guard, firstGuard);
    for (auto [mine, theirs] : llvm::zip(a.messages, b.messages)) {
      mine.label = mine.label ? mine.label : theirs.label;
      mine.operand = mine.operand == theirs.operand ? mine.operand : nullptr;
      for (auto [size, other] : llvm::zip(mine.sizes, theirs.sizes))
        size = size == other ? size : nullptr;
    }
  }
  trace.actions.resize(second);
  Pending pending;
  for (auto [start, name] : state.pending)
    pending[moved(start)] = name;
  state.pending = std::move(pending);
  return true;
}

/// The shared results of the actions from `first` on.
Terms Tracer::findResultsFrom(size_t first) const {
  Terms results;
  for (const Action &action : ArrayRef(trace.actions).drop_front(first))
    for (const Message &message : action.messages)
      if (context.equalResults.contains(message.result) ||
          context.representatives.contains(message.result))
        results.push_back(
            context.equalResults.lookup_or(message.result, message.result));
  return results;
}

/// A dropped arm's results are numbered like later ones, and must not be taken
/// for equal because those are.
void Tracer::forgetResults(Operation *branch, const Terms &results,
                           size_t firstStep) {
  auto forget = [&](const Term *term) {
    if (llvm::none_of(subterms(term), [&](const Term *part) {
          return llvm::is_contained(results, part);
        }))
      return term;
    return terms.make({.kind = Term::Kind::Source,
                       .numbers = {trace.rank, privateValues++,
                                   static_cast<int64_t>(Divergence::Unknown)},
                       .divergence = Divergence::Unknown,
                       .type = term->type,
                       .isFixed = false,
                       .origin = branch->getLoc()});
  };
  if (results.empty())
    return;
  for (ReplicaStep &step :
       MutableArrayRef(trace.replicaSteps).drop_front(firstStep)) {
    llvm::transform(step.scalars, step.scalars.begin(), forget);
    if (const Term *doubt = forget(step.guard); doubt != step.guard)
      step.guard = terms.guardWith(step.guard, doubt);
  }
}

void Tracer::joinGradients(ArrayRef<GradientState> other, const Term *cause) {
  for (auto [mine, theirs] : llvm::zip(state.gradients, other))
    if (mine.kind != theirs.kind || mine.cause != theirs.cause)
      mine = {GradientState::Kind::Either, cause};
}

/// LLVM may then run neither arm, so it does not help if they are alike.
LogicalResult Tracer::checkDefined(Operation *branch, const Term *choice) {
  if (!choice->isUndefined)
    return success();
  return stop(Finding(DiagId::Unproven, branch->getLoc(),
                      moduleInfo.describe(trace.rank) +
                          " branches here on an undefined value")
                  .note(choice->origin,
                        "this overflows, divides by zero or is out of range"));
}

Tracer::Results Tracer::runBranch(Operation *op, const Term *condition,
                                  Arm whenTrue, Arm whenFalse) {
  if (failed(checkDefined(op, condition)))
    return failure();
  if (std::optional<int64_t> known = condition->asInteger())
    return *known != 0 ? whenTrue() : whenFalse();
  // Ranks that test opposite conditions must still list the arms in one order.
  if (condition->kind == Term::Kind::Not)
    return runBranch(op, condition->operands[0], whenFalse, whenTrue);
  const Term *outer = guard;
  const Term *trueGuard = terms.guardWith(outer, condition);
  const Term *falseGuard = terms.guardWith(outer, terms.negation(condition));
  if (trueGuard == outer || falseGuard == outer)
    return trueGuard == outer ? whenTrue() : whenFalse();

  spendOnItems(state.gradients.size() + state.pending.size());
  State before = state;
  size_t first = trace.actions.size();
  guard = trueGuard;
  Results ifTrue = whenTrue();
  if (failed(ifTrue))
    return failure();
  size_t second = trace.actions.size(), secondStep = trace.replicaSteps.size();
  auto countersBefore = std::exchange(before.counters, state.counters);
  State afterTrue = std::exchange(state, before);
  guard = falseGuard;
  Results ifFalse = whenFalse();
  if (failed(ifFalse))
    return failure();
  guard = outer;

  Terms secondResults = findResultsFrom(second);
  bool merged =
      second > first && mergeAlikeArms(first, second, trueGuard, falseGuard);
  if (merged) {
    forgetResults(op, secondResults, secondStep);
    // Communication is now counted once, and may be certain again.
    ArrayRef<Action> kept = ArrayRef(trace.actions).drop_front(first);
    bool isCertain = llvm::all_of(kept, [](const Action &action) {
      return action.guard->operands.empty();
    });
    for (const GroupInfo &group : moduleInfo.groups)
      if (state.counters.contains(&group)) {
        Counter counter = afterTrue.counters.lookup(&group);
        state.counters[&group] = {
            counter.next, isCertain ? countersBefore.lookup(&group).isUncertain
                                    : counter.isUncertain};
      }
  }
  joinGradients(afterTrue.gradients, condition);
  // Each arm has its own name for a batch that both have started.
  auto isAlike = [&](const auto &a, const auto &b) {
    return a.first == b.first && (a.second == b.second || a.first >= first);
  };
  if (!llvm::equal(state.pending, afterTrue.pending, isAlike)) {
    auto waitedIn = [&](const State &arm) {
      return llvm::make_filter_range(
          llvm::make_first_range(before.pending),
          [&](size_t start) { return !arm.pending.contains(start); });
    };
    // An arm that does not wait for a future may pass it on.
    auto passesOn = [&](const Terms &results) {
      return llvm::any_of(results, [&](const Term *result) {
        return result->kind == Term::Kind::Future &&
               before.pending.contains(result->numbers[0]);
      });
    };
    bool waitsAlike = llvm::equal(waitedIn(state), waitedIn(afterTrue)) ||
                      passesOn(*ifTrue) || passesOn(*ifFalse);
    Finding finding =
        waitsAlike ? Finding(DiagId::Unproven, op->getLoc(),
                             "the arms of this branch leave different batches "
                             "in flight, which the verifier cannot follow")
                   : Finding(DiagId::Unwaited, op->getLoc(),
                             "only one arm of this branch waits for a future");
    return stop(finding.dependsOn(condition));
  }

  Terms results;
  for (auto [result, a, b] : llvm::zip(op->getResults(), *ifTrue, *ifFalse)) {
    auto start = static_cast<size_t>(a->numbers[0]);
    if (merged && a->kind == Term::Kind::Future && start >= first &&
        b->kind == Term::Kind::Future &&
        static_cast<size_t>(b->numbers[0]) == start + (second - first) &&
        afterTrue.pending.contains(start) &&
        afterTrue.pending[start] == a->numbers[1] &&
        state.pending[start] == b->numbers[1]) {
      results.push_back(makeFuture(start));
    } else if (merged && a != b && !b->isFixed) {
      // The dropped arm's results are numbered like later ones.
      results.push_back(privateValue(result, Divergence::Unknown));
    } else {
      results.push_back(terms.selection(condition, a, b));
    }
  }
  return results;
}

Tracer::Results Tracer::runSwitch(scf::IndexSwitchOp op, size_t firstCase) {
  const Term *selector = termOf(op.getArg());
  if (failed(checkDefined(op, selector)))
    return failure();
  if (std::optional<int64_t> known = selector->asInteger()) {
    size_t index = llvm::find(op.getCases(), *known) - op.getCases().begin();
    return runRegion(index < op.getNumCases() ? op.getCaseRegions()[index]
                                              : op.getDefaultRegion(),
                     {});
  }
  // The later cases lie in the other arm of this one.
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  for (auto [index, value] :
       llvm::drop_begin(llvm::enumerate(op.getCases()), firstCase)) {
    const Term *matches =
        terms.equality(selector, terms.index(value), op.getLoc());
    if (matches->asInteger() == 0)
      continue;
    return runBranch(
        op, matches, [&] { return runRegion(op.getCaseRegions()[index], {}); },
        [&] { return runSwitch(op, index + 1); });
  }
  return runRegion(op.getDefaultRegion(), {});
}

} // namespace dtopt
