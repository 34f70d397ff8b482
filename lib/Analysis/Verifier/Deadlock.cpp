// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Explains why a simulation stopped, by following who waits for whom.

#include "Simulation.h"

#include "Import/ForeignOps.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using llvm::formatv;

namespace dtopt {

constexpr size_t kMaxCycleNotes = 8;

bool Simulation::isStuck(unsigned trace) const {
  return nextActions[trace] < matching.traces[trace].actions.size();
}

/// The active, unfinished message that keeps the action at `site` from
/// finishing. Adds the guards of the actions on the way to `guards`.
Match::Endpoint Simulation::findBlocker(Site site, Terms &guards) {
  site.action = std::min(site.action, nextActions[site.trace]);
  guards.push_back(matching.action(site).guard);
  if (matching.action(site).kind == Action::Kind::Wait)
    site.action = matching.action(site).target;
  while (batch(site).obstacles > 0) {
    guards.push_back(matching.action(site).guard);
    site.action = *llvm::find_if(batch(site).ahead, [&](unsigned earlier) {
      return !batch({site.trace, earlier}).isFinished;
    });
  }
  guards.push_back(matching.action(site).guard);
  ArrayRef<unsigned> matches = matching.matchesOf(site);
  auto isOpen = [&](unsigned match) {
    return matchStates[match].count < matching.matches[match].expected;
  };
  if (const unsigned *open = llvm::find_if(matches, isOpen);
      open != matches.end())
    return {site, static_cast<unsigned>(open - matches.begin())};
  // Its partners have all arrived, so a launch that is tied to it is waiting.
  for (unsigned own : matches)
    for (unsigned match :
         llvm::make_filter_range(tiedSets[tiedSetOf[own]].matches, isOpen))
      for (Match::Endpoint endpoint : matching.matches[match].endpoints)
        if (batch(endpoint.site).obstacles == 0)
          return endpoint;
  llvm_unreachable("an unfinished batch waits for nothing");
}

const Match &Simulation::matchAt(Match::Endpoint endpoint) const {
  return matching.matches[matching.matchesOf(endpoint.site)[endpoint.message]];
}

/// The ranks that this message needs, and that have no matching op.
SmallVector<unsigned>
Simulation::findAbsentTraces(Match::Endpoint endpoint) const {
  const Match &match = matchAt(endpoint);
  SmallVector<unsigned> absent;
  if (match.endpoints.size() == match.expected)
    return absent;
  const Message &message =
      matching.action(endpoint.site).messages[endpoint.message];
  const Group &group = message.group->layout;
  Rank rank = matching.traces[endpoint.site.trace].rank;
  DenseSet<size_t> present;
  for (Match::Endpoint other : match.endpoints)
    present.insert(other.site.trace);
  for (auto [index, trace] : llvm::enumerate(matching.traces))
    if (message.isPointToPoint()
            ? trace.rank == peerOf(message, rank)
            : !present.contains(index) && group.contains(trace.rank) &&
                  group.leader(trace.rank) == group.leader(rank))
      absent.push_back(index);
  return absent;
}

/// A partner that is not active yet. None may be absent.
Match::Endpoint Simulation::findLatePartner(Match::Endpoint endpoint) {
  return *llvm::find_if(
      matchAt(endpoint).endpoints,
      [&](Match::Endpoint other) { return batch(other.site).obstacles > 0; });
}

/// The waits form a deadlock only if their guards can all hold at once.
static Finding weighGuards(Finding finding, const Terms &guards) {
  const Term *strictest =
      *llvm::max_element(guards, [](const Term *a, const Term *b) {
        return a->operands.size() < b->operands.size();
      });
  bool areNested = llvm::all_of(guards, [&](const Term *guard) {
    return std::ranges::includes(strictest->operands, guard->operands,
                                 Term::isOlder);
  });
  finding.isRootCause = areNested;
  if (areNested && strictest->divergence <= Divergence::PerInstance)
    return finding.dependsOn(guards);
  if (std::optional<Finding> divergence =
          blameDivergence(finding.loc, "whether this finishes", guards))
    return divergence->note(finding.loc, finding.message);
  finding.id = DiagId::Unproven;
  finding.message =
      "under conditions that the verifier cannot relate, " + finding.message;
  return finding.dependsOn(guards);
}

std::string Simulation::who(unsigned trace) const {
  return moduleInfo.describe(matching.traces[trace].rank);
}

Operation *Simulation::opAt(Match::Endpoint endpoint) const {
  const Action &action = matching.action(endpoint.site);
  return action.messages.empty() ? action.op
                                 : action.messages[endpoint.message].op;
}

std::string Simulation::what(Match::Endpoint endpoint) const {
  const Action &action = matching.action(endpoint.site);
  return action.messages.empty()
             ? "loop"
             : action.messages[endpoint.message].describe() +
                   describe(action.iteration);
}

bool Simulation::finishesIfSendsAreBuffered() {
  if (!needsBuffering) {
    SimulationOptions lenient = options;
    lenient.buffersSends = true;
    Simulation other(moduleInfo, matching, lenient);
    needsBuffering =
        !other.simulate() &&
        llvm::none_of(llvm::seq<unsigned>(nextActions.size()),
                      [&](unsigned trace) { return other.isStuck(trace); });
  }
  return *needsBuffering;
}

constexpr StringLiteral kBufferingWarning =
    "this finishes as long as sends are buffered, so it may pass with small "
    "messages and hang with large ones";

void Simulation::explainAbsence(Match::Endpoint endpoint, unsigned absent) {
  // What a rank does after its trace was cut off is unknown.
  if (matching.traces[absent].stop)
    return;
  Finding finding(DiagId::Deadlock, opAt(endpoint)->getLoc(),
                  formatv("{0} waits forever in this {1}: {2} never comes",
                          who(endpoint.site.trace), what(endpoint),
                          who(absent)));
  SmallVector<Match::Endpoint> involved = {endpoint};
  if (isStuck(absent)) {
    Terms unrelated;
    Match::Endpoint other =
        findBlocker({absent, nextActions[absent]}, unrelated);
    finding.note(opAt(other)->getLoc(), formatv("{0} waits in this {1} instead",
                                                who(absent), what(other)));
    involved.push_back(other);
  }
  if (finishesIfSendsAreBuffered())
    finding.note(finding.loc, kBufferingWarning.str());
  finding.note(finding.loc, "give " + who(absent) +
                                " the matching op, or take this one out");
  keep(weighGuards(finding, {matching.action(endpoint.site).guard}), involved);
}

void Simulation::explainCycle(ArrayRef<Match::Endpoint> cycle,
                              const Terms &guards) {
  Finding finding(
      DiagId::Deadlock, opAt(cycle.front())->getLoc(),
      formatv("{0} waits forever in this {1}: the waits form a cycle of {2}",
              who(cycle.front().site.trace), what(cycle.front()),
              cycle.size()));
  for (auto [index, wait] : llvm::enumerate(cycle.take_front(kMaxCycleNotes)))
    finding.note(opAt(wait)->getLoc(),
                 formatv("{0} waits in this {1} for {2}", who(wait.site.trace),
                         what(wait),
                         who(cycle[(index + 1) % cycle.size()].site.trace)));
  if (cycle.size() > kMaxCycleNotes)
    finding.note(opAt(cycle.back())->getLoc(),
                 formatv("{0} more waits lead back to {1}",
                         cycle.size() - kMaxCycleNotes,
                         who(cycle.front().site.trace)));
  bool needsBuffers = finishesIfSendsAreBuffered();
  if (needsBuffers)
    finding.note(finding.loc, kBufferingWarning.str());
  bool sends = llvm::any_of(cycle, [&](Match::Endpoint wait) {
    return !matching.action(wait.site).messages.empty() &&
           partyAt(wait).message.is(TransferKind::Send);
  });
  std::string advice = "sends are not buffered: let one rank receive first";
  if (!isa<foreign::TransferOp>(opAt(cycle.front())))
    advice += ", or put the send and the receive in one dtopt.start";
  finding.note(finding.loc,
               sends ? advice : "issue these ops in one order on all ranks");
  keep(weighGuards(finding, guards), cycle);
}

/// Follows the waits from `trace` to their root, unless that is known already.
void Simulation::explainDeadlock(unsigned trace) {
  Terms guards;
  std::vector<Match::Endpoint> chain;
  DenseMap<unsigned, size_t> places;
  llvm::scope_exit account([&] {
    for (Match::Endpoint endpoint : chain)
      explained.insert(endpoint.site.trace);
  });
  Match::Endpoint endpoint = findBlocker({trace, nextActions[trace]}, guards);
  while (places.try_emplace(matching.indexOf(endpoint.site), chain.size())
             .second) {
    if (explained.contains(endpoint.site.trace))
      return;
    chain.push_back(endpoint);
    if (SmallVector<unsigned> absent = findAbsentTraces(endpoint);
        !absent.empty()) {
      if (explained.insert(absent.front()).second)
        explainAbsence(endpoint, absent.front());
      return;
    }
    endpoint = findBlocker(findLatePartner(endpoint).site, guards);
  }
  explainCycle(
      ArrayRef(chain).drop_front(places[matching.indexOf(endpoint.site)]),
      guards);
}

} // namespace dtopt
