// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A loop is unrolled if its length is known and modest. Otherwise one round
// stands for all.

#include "Tracer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

using Kind = Term::Kind;
using Unrolling = TraceContext::Unrolling;

/// Rounds of one loop, and of loops inside each other.
constexpr uint64_t kLongLoop = 1024, kLongNest = 32768;

/// Those of `formals` that `value` is made of, oldest first. What is older than
/// all of them, such as the rounds of loops before, cannot hold one.
static Terms findFormals(const Term *value, const Terms &formals) {
  const Term *oldest = *llvm::min_element(formals, Term::isOlder);
  llvm::SmallSetVector<const Term *, 8> parts;
  parts.insert(value);
  for (size_t next = 0; next < parts.size(); ++next)
    if (Term::isOlder(oldest, parts[next]))
      parts.insert_range(parts[next]->operands);
  Terms found = llvm::filter_to_vector<4>(
      formals, [&](const Term *formal) { return parts.contains(formal); });
  llvm::sort(found, Term::isOlder);
  return found;
}

/// The value of carried variable `index` in the current round. It is equal on
/// two ranks if it starts equal and is computed alike, and so are the variables
/// that it reads.
static const Term *recurrence(TermTable &terms, const Terms &formals,
                              const Terms &next, size_t index) {
  Term term{
      .kind = Kind::Recurrence, .type = formals[index]->type, .isFixed = false};
  llvm::SmallSetVector<size_t, 4> read;
  read.insert(index);
  for (size_t at = 0; at < read.size(); ++at) {
    term.operands.append({formals[read[at]], next[read[at]]});
    for (const Term *formal : findFormals(next[read[at]], formals))
      read.insert(llvm::find(formals, formal) - formals.begin());
  }
  return terms.make(std::move(term));
}

/// `lengthOf` gives, for the carried values of a round, terms that determine
/// the number of rounds.
Tracer::Results
Tracer::summarizeLoop(Operation *loop, const Terms &initial, Round round,
                      function_ref<Terms(const Terms &)> lengthOf,
                      const Term *inSomeRound, bool runsAtLeastOnce) {
  llvm::SaveAndRestore deeper(loopDepth, loopDepth + 1);
  const Term *outer = guard;
  const Term *trips = nullptr;
  llvm::SmallBitVector replaced(initial.size());
  auto runRound = [&](const Terms &carried) -> Results {
    Terms length = lengthOf(carried);
    trips = terms.make({.kind = Kind::Trips,
                        .numbers = {loopDepth},
                        .operands = {length.begin(), length.end()},
                        .isFixed = false});
    context.inSomeRound[trips] = inSomeRound;
    guard = terms.guardWith(outer, trips);
    // A round may wait for a later one of these than the first round does.
    for (unsigned slot : replaced.set_bits())
      assumeWait(loop, initial[slot]);
    Results next = runRoundWithFutures(loop, carried, round, replaced);
    guard = outer;
    return next;
  };

  // A dry run shows how the carried values and the gradients change.
  Terms formals;
  for (auto [index, start] : llvm::enumerate(initial))
    formals.push_back(
        start->kind == Kind::Future
            ? start
            : terms.make({.kind = Kind::Formal,
                          .numbers = {loopDepth, static_cast<int64_t>(index)},
                          .operands = {start},
                          .type = start->type,
                          .isFixed = false}));
  spendOnItems(state.gradients.size() + state.pending.size());
  State before = state;
  size_t firstAction = trace.actions.size();
  size_t firstStep = trace.replicaSteps.size();
  Results next = runRound(formals);
  trace.actions.resize(firstAction);
  trace.replicaSteps.resize(firstStep);
  if (failed(next))
    return failure();
  state.counters = before.counters;
  joinGradients(before.gradients, trips);

  Terms carried = initial;
  for (size_t index = 0; index < carried.size(); ++index)
    if ((*next)[index] != formals[index])
      carried[index] = recurrence(terms, formals, *next, index);
  if (failed(runRound(carried)))
    return failure();
  if (!runsAtLeastOnce)
    joinGradients(before.gradients, trips);
  if (trace.actions.size() > firstAction)
    trace.actions.push_back({Action::Kind::LeaveLoop, loop,
                             terms.guardWith(outer, trips), firstAction});

  for (auto [value, start] : llvm::zip(carried, initial))
    if (value != start)
      value = terms.make({.kind = Kind::Recurrence,
                          .numbers = {/*afterLastRound=*/1},
                          .operands = {value, trips},
                          .type = value->type});
  for (unsigned slot : replaced.set_bits())
    carried[slot] = makeFuture(static_cast<size_t>(initial[slot]->numbers[0]));
  return carried;
}

const Iteration *Tracer::enterIteration(Operation *loop, uint64_t number) {
  if (!context.reach.findActing(loop))
    return iteration;
  if (!trace.iterations)
    trace.iterations = std::make_unique<std::deque<Iteration>>();
  return &trace.iterations->emplace_back(Iteration{iteration, number});
}

/// A constant bound or step, wide enough that sums of them do not wrap.
static std::optional<APInt> widenBound(scf::ForOp loop, const Term *bound) {
  auto constant = dyn_cast_if_present<IntegerAttr>(bound->tag);
  if (bound->kind != Kind::Constant || !constant)
    return std::nullopt;
  APInt value = constant.getValue();
  unsigned width = value.getBitWidth() + 3;
  return loop.getUnsignedCmp() ? value.zext(width) : value.sext(width);
}

/// Terms that decide the number of rounds. 0..n and 1..n+1 get the same ones if
/// n+1 cannot overflow, or only where 0..n would never end anyway.
Terms Tracer::findLength(scf::ForOp loop, const Terms &bounds) {
  constexpr int64_t kSmallOffset = int64_t{1} << 32, kSmallStep = 1024;
  Type type = loop.getInductionVar().getType();
  auto isSmall = [](std::optional<int64_t> value, int64_t most) {
    return value && *value >= 0 && *value <= most;
  };
  const Term *upper = bounds[1];
  bool isWide =
      widthOf(type) == 64 && isSmall(bounds[2]->asInteger(), kSmallStep);
  bool isExact = widthOf(type) > 0 && (isWide || bounds[2]->asInteger() == 1);
  Offset flagged = findExactOffset(loop.getUpperBound());
  const Term *base = termOf(flagged.base);
  int64_t unflagged = base->kind == Kind::Sum ? base->numbers[0] : 0;
  if (loop.getUnsignedCmp())
    return {bounds[0], upper, bounds[2], terms.boolean(true)};
  if (!isExact || !isSmall(bounds[0]->asInteger(), kSmallOffset) ||
      !isSmall(unflagged, isWide ? kSmallOffset : 0) ||
      flagged.amount < -kSmallOffset || flagged.amount > kSmallOffset)
    return bounds;
  // The difference is kept apart from the sum, in which it might wrap.
  return {terms.sum(type, {{base, 1}}, -unflagged),
          terms.index(unflagged + flagged.amount - *bounds[0]->asInteger()),
          bounds[2], terms.boolean(false)};
}

Tracer::Results Tracer::runFor(scf::ForOp loop) {
  Terms bounds =
      lookup({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  Terms initial = lookup(loop.getInitArgs());
  std::optional<APInt> lower = widenBound(loop, bounds[0]),
                       upper = widenBound(loop, bounds[1]),
                       step = widenBound(loop, bounds[2]);
  if (step && !step->isStrictlyPositive())
    return stop({DiagId::Unproven, loop.getLoc(),
                 "the step of this loop is not positive, so it may never end"});
  std::optional<uint64_t> rounds;
  if (lower && upper && step) {
    APInt count = llvm::APIntOps::RoundingSDiv(
        llvm::APIntOps::smax(*upper, *lower) - *lower, *step,
        APInt::Rounding::UP);
    APInt last = *lower + count * *step;
    unsigned width = cast<IntegerAttr>(bounds[0]->tag).getValue().getBitWidth();
    if (!(loop.getUnsignedCmp() ? last.isIntN(width)
                                : last.isSignedIntN(width)))
      return stop({DiagId::Unproven, loop.getLoc(),
                   "the variable of this loop overflows in its last step, so "
                   "the loop may go on; give it a wider type"});
    rounds = count.getLimitedValue();
  }
  auto runBody = [&](const Term *counter, Terms carried) {
    carried.insert(carried.begin(), counter);
    return runBlock(*loop.getBody(), carried);
  };

  if (rounds &&
      (*rounds <= 1 || context.unrolling == Unrolling::All ||
       (context.unrolling == Unrolling::Modest && *rounds <= kLongLoop &&
        *rounds * unrolledRounds <= kLongNest))) {
    llvm::SaveAndRestore nest(unrolledRounds, unrolledRounds * *rounds);
    auto first = cast<IntegerAttr>(bounds[0]->tag);
    APInt counter = first.getValue();
    Results carried = initial;
    for (uint64_t done = 0; done < *rounds && succeeded(carried); ++done) {
      llvm::SaveAndRestore inside(iteration, enterIteration(loop, done));
      carried = runBody(
          terms.constant(IntegerAttr::get(first.getType(), counter)), *carried);
      counter += cast<IntegerAttr>(bounds[2]->tag).getValue();
    }
    return carried;
  }

  context.summarizedLongLoop |= rounds.has_value();
  Type type = loop.getInductionVar().getType();
  Term open{.kind = Kind::Recurrence,
            .tag = TypeAttr::get(type),
            .numbers = {0, loopDepth + 1},
            .type = type,
            .isFixed = false};
  const Term *counter = nullptr, *inSomeRound = terms.boolean(true);
  if (std::optional<int64_t> stride = bounds[2]->asInteger();
      stride && widthOf(type) > 0) {
    auto isBelowEnd = [&](const Term *value) {
      return terms.comparison(loop.getUnsignedCmp() ? arith::CmpIPredicate::ult
                                                    : arith::CmpIPredicate::slt,
                              value, bounds[1], loop.getLoc());
    };
    const Term *hasRounds = isBelowEnd(bounds[0]);
    if (hasRounds->asInteger() == 0)
      return initial;
    // By the round's number, i in 0..n is the same as i - 1 in 1..n+1.
    const Term *number = terms.make(std::move(open));
    counter = terms.sum(type, {{bounds[0], 1}, {number, *stride}});
    inSomeRound = terms.conjunction(
        terms.conjunction(hasRounds, isBelowEnd(counter)),
        terms.comparison(arith::CmpIPredicate::sge, number,
                         terms.integer(type, 0), loop.getLoc()));
  } else {
    open.operands = {bounds[0], bounds[2]};
    counter = terms.make(std::move(open));
  }
  Terms length = rounds ? Terms{terms.index(static_cast<int64_t>(*rounds))}
                        : findLength(loop, bounds);
  // A value that the body only passes on keeps all that is known of it.
  auto isPassedOn = [&](size_t index) {
    return loop.getYieldedValues()[index] == loop.getRegionIterArg(index) &&
           initial[index]->kind != Kind::Future;
  };
  auto round = [&](const Terms &carried) {
    Terms known = carried;
    for (size_t index = 0; index < known.size(); ++index)
      if (isPassedOn(index))
        known[index] = initial[index];
    Results next = runBody(counter, known);
    for (size_t index = 0; succeeded(next) && index < known.size(); ++index)
      if (isPassedOn(index))
        (*next)[index] = carried[index];
    return next;
  };
  return summarizeLoop(
      loop, initial, round, [&](const Terms &) { return length; }, inSomeRound,
      rounds > 0);
}

Tracer::Results Tracer::runWhile(scf::WhileOp loop) {
  // What is carried is the condition, then the values that it passes on.
  auto round = [&](const Terms &carried) -> Results {
    Results next =
        runBlock(*loop.getAfterBody(), ArrayRef(carried).drop_front());
    return failed(next) ? next : runBlock(*loop.getBeforeBody(), *next);
  };
  Results carried = runBlock(*loop.getBeforeBody(), lookup(loop.getInits()));
  for (uint64_t rounds = 0;
       succeeded(carried) && carried->front()->asInteger() == 1; ++rounds) {
    if (context.unrolling != Unrolling::All &&
        rounds == (context.unrolling == Unrolling::Modest ? kLongLoop : 0)) {
      context.summarizedLongLoop = true;
      break;
    }
    llvm::SaveAndRestore inside(iteration, enterIteration(loop, rounds));
    carried = round(*carried);
  }
  if (succeeded(carried) && carried->front()->asInteger() != 0)
    carried = summarizeLoop(
        loop, *carried, round,
        [](const Terms &values) { return Terms{values.front()}; },
        carried->front(), /*runsAtLeastOnce=*/false);
  if (succeeded(carried))
    carried->erase(carried->begin());
  return carried;
}

} // namespace dtopt
