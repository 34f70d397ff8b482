// Checks each program with its branches undecided, and splits cases only on the
// conditions that a failed check depends on.

#include "dtopt/Analysis/CommunicationVerifier.h"

#include "Agreement.h"
#include "Simulation.h"
#include "Tracer.h"

using namespace mlir;

namespace dtopt {
namespace {

/// Traced ops for one program, over all its ranks and cases.
constexpr int64_t kOpBudget = 20'000'000;
/// The part of that which unrolling long loops may take.
constexpr int64_t kUnrollBudget = 4'000'000;
constexpr int kMaxCaseSplits = 1024;

class ProgramVerifier {
public:
  ProgramVerifier(const Model &model, const Reach &reach, const Demand &demand,
                  ArrayRef<Rank> ranks, ArrayRef<Entry> entries, Queues queues)
      : model(model), terms(model.module->getContext()),
        context(model, reach, demand, terms, kOpBudget), ranks(ranks),
        entries(entries), queues(queues) {}

  std::optional<Finding> prove();
  /// Whether any rank had two batches in flight, so that queues matter.
  bool overlapsBatches() const { return overlaps; }

private:
  std::optional<Finding> check();
  std::optional<Finding> checkUnrollingIfNeeded();
  std::optional<Finding> checkLoops(Matching &matching);
  Finding withAssumptions(Finding finding) const;

  const Model &model;
  TermTable terms;
  TraceContext context;
  ArrayRef<Rank> ranks;
  ArrayRef<Entry> entries;
  Queues queues;
  SmallVector<Assumption> assumptions;
  int splitsLeft = kMaxCaseSplits;
  bool overlaps = false;
};

} // namespace

std::optional<Finding> ProgramVerifier::checkLoops(Matching &matching) {
  size_t untied = matching.meetings.size();
  if (std::optional<Finding> finding = matching.tieLoops(model))
    return finding;
  if (matching.meetings.size() == untied)
    return std::nullopt;
  std::optional<Finding> finding = Simulation(model, matching, queues).run();
  if (finding) {
    finding->rule = Rule::Unproven;
    finding->message = "a rank must leave a loop of unknown length before its "
                       "partner can finish a round, which may hang";
  }
  return finding;
}

std::optional<Finding> ProgramVerifier::check() {
  std::vector<Trace> traces;
  std::optional<Finding> unproven;
  for (Rank rank : ranks) {
    const Entry *entry = llvm::find_if(entries, [&](const Entry &candidate) {
      return candidate.ranks->contains(model.mesh, rank);
    });
    const Trace &trace = traces.emplace_back(
        entry == entries.end() ? Trace{rank}
                               : Tracer(context, rank).run(*entry));
    if (trace.stop &&
        (trace.stop->rule != Rule::Unproven || context.budget < 0))
      return trace.stop;
    if (!unproven)
      unproven = trace.stop;
    overlaps |= llvm::any_of(trace.actions, [](const Action &action) {
      return isa<StartOp>(action.op);
    });
  }
  // A fault in what could be traced still counts.
  Matching matching(traces);
  std::optional<Finding> finding = unproven;
  if (keepFirstDefinite(finding, Simulation(model, matching, queues).run()))
    return finding;
  if (!finding)
    finding = checkLoops(matching);
  // If a case split could clear the finding, the traces may be out of step.
  if (!finding || !findCaseSplit(finding->conditions))
    keepFirstDefinite(finding, findDivergentReplicas(model, traces));
  return finding;
}

std::optional<Finding> ProgramVerifier::checkUnrollingIfNeeded() {
  context.summarizedLongLoop = context.unrollLongLoops = false;
  std::optional<Finding> finding = check();
  if (!finding || !context.summarizedLongLoop || context.budget < kUnrollBudget)
    return finding;
  int64_t rest = std::exchange(context.budget, kUnrollBudget) - kUnrollBudget;
  context.unrollLongLoops = true;
  std::optional<Finding> exact = check();
  bool gaveUp = context.budget < 0;
  context.budget += rest;
  return gaveUp ? finding : exact;
}

Finding ProgramVerifier::withAssumptions(Finding finding) const {
  bool related = false;
  for (auto [index, assumption] : llvm::enumerate(assumptions)) {
    auto [term, value] = assumption;
    finding.note(term->origin ? Location(term->origin) : finding.loc,
                 value ? "when this is true" : "when this is false");
    related |= !shareSource(term, term);
    for (auto [earlier, unused] : ArrayRef(assumptions).take_front(index)) {
      bool casesOfOneSwitch = term->kind == Term::Kind::Equal &&
                              earlier->kind == Term::Kind::Equal &&
                              term->operands[0] == earlier->operands[0];
      related |= !casesOfOneSwitch && shareSource(term, earlier);
    }
  }
  if (related && !finding.isRootCause && finding.rule != Rule::Unproven &&
      finding.rule != Rule::DivergentControl) {
    finding.rule = Rule::Unproven;
    finding.message =
        "if the conditions noted below can hold together, " + finding.message;
  }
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
    return Finding(Rule::Unproven, finding->loc,
                   "too many conditions decide whether this op finds its "
                   "partners; put partners under the same conditions");
  std::optional<Finding> inCase;
  for (bool value : {true, false}) {
    assumptions.emplace_back(condition, value);
    bool isDefinite = keepFirstDefinite(inCase, prove());
    assumptions.pop_back();
    if (isDefinite || (inCase && (finding->isRootCause || splitsLeft < 0 ||
                                  context.budget < 0)))
      break;
  }
  return inCase && finding->isRootCause ? withAssumptions(*finding) : inCase;
}

LogicalResult verifyCommunication(const Model &model, VerifierOptions options) {
  bool anyError = false;
  auto report = [&](const Finding &finding) {
    bool isError = finding.rule == Rule::Unproven ? options.unprovenIsError
                   : finding.rule == Rule::LaunchOrder
                       ? options.launchOrderIsError
                       : true;
    anyError |= isError;
    InFlightDiagnostic diagnostic = isError
                                        ? error(finding.loc, finding.rule)
                                        : warning(finding.loc, finding.rule);
    diagnostic << finding.message;
    for (const auto &[loc, text] : finding.notes)
      diagnostic.attachNote(loc) << text;
  };

  Reach reach(model);
  for (Operation *op : reach.findUnreached())
    report({Rule::Unproven, op->getLoc(),
            llvm::formatv("no entry reaches this {0}, so nothing says who runs "
                          "it; give its function dtopt.ranks, or call it from "
                          "an entry",
                          op->getName().stripDialect())});
  Demand demand(model, reach);
  std::vector<Rank> ranks = model.sampleRanks(demand.positionalGroups());
  for (const auto &[name, entries] : model.programs) {
    ProgramVerifier perGroup(model, reach, demand, ranks, entries,
                             Queues::PerGroup);
    std::optional<Finding> finding = perGroup.prove();
    if (finding)
      report(*finding);
    if ((finding && finding->rule != Rule::Unproven) ||
        !perGroup.overlapsBatches())
      continue;
    std::optional<Finding> serial = ProgramVerifier(model, reach, demand, ranks,
                                                    entries, Queues::OnePerRank)
                                        .prove();
    if (!serial || (finding && serial->rule == Rule::Unproven))
      continue;
    serial->rule = Rule::LaunchOrder;
    serial->message =
        "this finishes with a queue per group, but with one queue per rank, " +
        serial->message;
    report(*serial);
  }
  return failure(anyError);
}

} // namespace dtopt
