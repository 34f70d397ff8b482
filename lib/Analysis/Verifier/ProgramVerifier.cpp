// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Drives a proof: traces the ranks, simulates them, and refines on a failure.

#include "ProgramVerifier.h"

#include "Agreement.h"
#include "Example.h"
#include "Mismatches.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

/// Traced ops for one program, over all its cases, and what each rank adds to
/// them once it is reached. A fuzzer would spend its time on endless loops.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr int64_t kOpBudget = 20'000, kOpsPerRank = 0;
#else
constexpr int64_t kOpBudget = 20'000'000, kOpsPerRank = 32;
#endif
/// The part of that which unrolling long loops may take.
constexpr int64_t kUnrollBudget = kOpBudget / 5;
constexpr int kMaxCaseSplits = 1024;
/// Each reduction in a chain takes a tracing pass. A longer chain gets more
/// passes until it has used kFurtherRelatingOps.
constexpr int kMaxChainedReductions = 16;
constexpr int64_t kFurtherRelatingOps = kOpBudget / 8;

ProgramVerifier::ProgramVerifier(const ModuleInfo &moduleInfo,
                                 const Reach &reach, const Demand &demand,
                                 ArrayRef<Rank> ranks, ArrayRef<Entry> entries,
                                 Queues queues, Observations *observations,
                                 const Launches *launches)
    : moduleInfo(moduleInfo), terms(moduleInfo.module->getContext()),
      context(moduleInfo, reach, demand, terms, kOpBudget), ranks(ranks),
      entries(entries), entryRanks(moduleInfo.mesh), queues(queues),
      observations(observations), splitsLeft(kMaxCaseSplits),
      relatingOpsLeft(kFurtherRelatingOps) {
  context.launches = launches;
  for (const Entry &entry : entries)
    entryRanks.add(*entry.ranks);
}

std::optional<Finding> ProgramVerifier::checkLoops(Matching &matching) {
  size_t untied = matching.matches.size();
  if (std::optional<Finding> finding = matching.tieLoops(moduleInfo))
    return finding;
  if (matching.matches.size() == untied)
    return std::nullopt;
  std::optional<Finding> finding =
      Simulation(moduleInfo, matching, optionsWith(/*hasAssumedWaits=*/true))
          .run();
  if (finding) {
    finding->others.clear();
    finding->id = DiagId::Unproven;
    finding->message = "a round of a loop of unknown length may depend on what "
                       "comes after the loop, and then hangs";
  }
  return finding;
}

std::optional<Finding> ProgramVerifier::traceRanks(std::vector<Trace> &traces) {
  std::optional<Finding> first;
  DenseSet<Location> blamed;
  context.records = 0;
  traces.reserve(ranks.size());
  for (Rank rank : ranks) {
    const Entry *entry = nullptr;
    entryRanks.forEachWith(rank,
                           [&](size_t index) { entry = &entries[index]; });
    if (std::ssize(traces) == context.reachedRanks) {
      ++context.reachedRanks;
      context.budget += kOpsPerRank;
    }
    Trace &trace = traces.emplace_back(Tracer(context, rank).run(entry));
    if (context.budget < 0 && trace.stop) {
      if (traces.size() > 1)
        trace.stop->note(
            moduleInfo.meshOp->getLoc(),
            formatv("it got through {0} of the {1} ranks that sends, "
                    "dtopt.rank and the declarations tell apart; fewer "
                    "of those would help too",
                    traces.size() - 1, ranks.size()));
      return first ? first : trace.stop;
    }
    overlaps |= llvm::any_of(trace.actions, [](const Action &action) {
      return isa<StartOp>(action.op);
    });
    if (!trace.stop || trace.stop->id == DiagId::Unproven ||
        !blamed.insert(trace.stop->loc).second)
      continue;
    if (first)
      first->others.push_back(*trace.stop);
    else
      first = trace.stop;
    if (findCaseSplit(first->conditions))
      break;
  }
  return first;
}

std::optional<Finding> ProgramVerifier::check(ArrayRef<Trace> traces) {
  std::optional<Finding> finding;
  for (const Trace &trace : traces)
    keepFirstDefinite(finding, trace.stop);
  // A fault in what could be traced still counts.
  Matching matching(traces);
  if (keepFirstDefinite(finding, Simulation(moduleInfo, matching,
                                            optionsWith(false), observations)
                                     .run()))
    return finding;
  if (!finding)
    finding = checkLoops(matching);
  // If a case split could clear the finding, the traces may be out of step.
  if (!finding || !findCaseSplit(finding->conditions))
    keepFirstDefinite(finding, findDivergentReplicas(moduleInfo, traces));
  return finding;
}

/// Which instances get equal results shows only when all ranks are traced, so
/// they are traced again with that knowledge. A loop's guard may itself depend
/// on it, so it is first guessed, and then confirmed.
std::optional<Finding> ProgramVerifier::checkRelatingInstances() {
  std::vector<Trace> traces;
  std::optional<Finding> ofOneRank;
  auto retrace = [&](EqualResults assumed) {
    context.equalResults = std::move(assumed);
    context.representatives = {llvm::from_range,
                               llvm::make_second_range(context.equalResults)};
    traces.clear();
    ofOneRank = traceRanks(traces);
  };
  retrace(EqualResults());
  std::optional<Finding> finding = ofOneRank ? ofOneRank : check(traces);
  auto isConditional = [](const Finding &one) {
    return !one.conditions.empty();
  };
  if (!finding || (!isConditional(*finding) &&
                   llvm::none_of(finding->others, isConditional)))
    return finding;

  int passesLeft = kMaxChainedReductions;
  auto mayGoOn = [&] { return --passesLeft >= 0 && context.budget >= 0; };
  bool isCutShort = false;
  while (!isCutShort) {
    EqualResults guess = findEqualResults(traces, Guards::Ignored);
    if (follows(guess, context.equalResults))
      break;
    int64_t before = context.budget;
    isCutShort = !mayGoOn() && (relatingOpsLeft <= 0 || before < 0);
    if (!isCutShort)
      retrace(std::move(guess));
    if (passesLeft < 0)
      relatingOpsLeft -= before - context.budget;
  }
  for (passesLeft = kMaxChainedReductions;
       !context.equalResults.empty() && mayGoOn();) {
    EqualResults found = findEqualResults(traces, Guards::Compared);
    if (follows(context.equalResults, found)) {
      finding = ofOneRank ? ofOneRank : check(traces);
      break;
    }
    retrace(std::move(found));
  }
  if (isCutShort && finding && finding->id == DiagId::DivergentControl &&
      llvm::all_of(finding->conditions, [](const Term *term) {
        return term->divergence <= Divergence::PerInstance;
      })) {
    finding->id = DiagId::Unproven;
    finding->note(finding->loc,
                  "it comes through a longer chain of collectives than the "
                  "verifier relates; reduce it over all who take part");
  }
  return finding;
}

std::optional<Finding> ProgramVerifier::checkUnrollingIfNeeded() {
  context.summarizedLongLoop = false;
  context.unrolling = unrolling;
  std::optional<Finding> finding = checkRelatingInstances();
  if (!finding || !context.summarizedLongLoop || context.budget < kUnrollBudget)
    return finding;
  int64_t rest = std::exchange(context.budget, kUnrollBudget) - kUnrollBudget;
  context.unrolling = TraceContext::Unrolling::All;
  std::optional<Finding> exact = checkRelatingInstances();
  bool gaveUp = context.budget < 0;
  context.budget += rest;
  return gaveUp ? finding : exact;
}

/// A condition inside `roots` that is made only of constants, and not folded.
static const Term *findUnfoldedCondition(ArrayRef<const Term *> roots) {
  using Kind = Term::Kind;
  DenseSet<const Term *> varying;
  for (const Term *term : subterms(roots)) {
    if (llvm::is_contained({Kind::Source, Kind::Recurrence, Kind::Formal},
                           term->kind) ||
        llvm::any_of(term->operands,
                     [&](const Term *one) { return varying.contains(one); }))
      varying.insert(term);
    else if (term->isBoolean() && term->kind != Kind::Constant)
      return term;
  }
  return nullptr;
}

Finding ProgramVerifier::withAssumptions(Finding finding) const {
  // The others were not put through the same cases.
  llvm::erase_if(finding.others, [&](const Finding &other) {
    return !assumptions.empty() || other.id == DiagId::Unproven ||
           findCaseSplit(other.conditions);
  });
  auto placeOf = [&](const Term *term) {
    return term->origin ? Location(term->origin) : finding.loc;
  };
  for (auto [term, value] : assumptions)
    finding.note(placeOf(term), value != term->isOriginNegated
                                    ? "when this is true"
                                    : "when this is false");
  if (finding.id == DiagId::Unproven || finding.id == DiagId::DivergentControl)
    return finding;

  SmallVector<Assumption> conditions = assumptions;
  for (const Term *guard : finding.conditions)
    for (const Term *literal : guard->operands)
      if (literal = context.inSomeRound.lookup_or(literal, literal);
          guard->kind == Term::Kind::Guard && literal->isBoolean() &&
          literal->divergence <= Divergence::PerInstance)
        conditions.emplace_back(literal, true);
  std::optional<Example> example;
  if (const Term *unfolded = findUnfoldedCondition(finding.conditions))
    finding.note(placeOf(unfolded),
                 "the verifier does not work this constant out; use exact or "
                 "integer ops");
  else
    example = findExample(conditions);
  if (!example) {
    finding.id = DiagId::Unproven;
    finding.message =
        (assumptions.empty()
             ? "if the conditions around it can hold, "
             : "if the conditions noted below can hold together, ") +
        finding.message;
    return finding;
  }
  for (auto [term, value] : *example)
    if (!assumptions.empty() && term->origin && !term->isBoolean())
      finding.note(placeOf(term),
                   "for example when this is " + printToString(value));
  return finding;
}

std::optional<Finding> ProgramVerifier::prove() {
  terms.assume(assumptions);
  std::optional<Finding> finding = checkUnrollingIfNeeded();
  if (!finding)
    return std::nullopt;
  const Term *condition = findCaseSplit(finding->conditions);
  if (!condition)
    return withAssumptions(*finding);
  if (--splitsLeft < 0)
    return Finding(DiagId::Unproven, finding->loc,
                   "too many conditions decide whether this op finds its "
                   "partners; put partners under the same conditions");
  bool isDivergent = finding->isRootCause && finding->id != DiagId::Deadlock;
  std::optional<Finding> inCase;
  for (bool value : {true, false}) {
    assumptions.emplace_back(condition, value);
    bool isDefinite = keepFirstDefinite(inCase, prove());
    assumptions.pop_back();
    if (isDefinite ||
        (inCase && (isDivergent || splitsLeft < 0 || context.budget < 0)))
      break;
  }
  // A deadlock is one only in a case that can occur.
  bool explainsIt = inCase && finding->isRootCause &&
                    (isDivergent || inCase->id != DiagId::Unproven);
  return explainsIt ? withAssumptions(*finding) : inCase;
}

/// A nest of loops may be too much to unroll on all ranks, and need no more
/// than one round.
std::optional<Finding> ProgramVerifier::proveWithoutUnrolling() {
  unrolling = TraceContext::Unrolling::None;
  context.budget = kUnrollBudget;
  splitsLeft = 0;
  return prove();
}

std::optional<Finding> ProgramVerifier::findHiddenMismatch() {
  terms.assume({});
  context.equalResults.clear();
  context.representatives.clear();
  context.unrolling = unrolling;
  context.leavesGaps = true;
  context.budget = kUnrollBudget;
  std::vector<Trace> traces;
  (void)traceRanks(traces);
  return findMismatch(moduleInfo, context.reach, traces);
}

std::optional<Finding> ProgramVerifier::run() {
  std::optional<Finding> finding = prove();
  if (!finding || finding->id != DiagId::Unproven)
    return finding;
  if (context.budget < 0 && !proveWithoutUnrolling())
    return std::nullopt;
  keepFirstDefinite(finding, findHiddenMismatch());
  return finding;
}

} // namespace dtopt
