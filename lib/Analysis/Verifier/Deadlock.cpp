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
Meeting::Seat Simulation::findBlocker(Site site, Terms &guards) {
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
  ArrayRef<unsigned> meetings = matching.meetingsOf(site);
  auto isOpen = [&](unsigned meeting) {
    return attendances[meeting].count < matching.meetings[meeting].expected;
  };
  if (const unsigned *open = llvm::find_if(meetings, isOpen);
      open != meetings.end())
    return {site, static_cast<unsigned>(open - meetings.begin())};
  // Its partners are there, and a launch that is tied to it waits.
  for (unsigned own : meetings)
    for (unsigned meeting :
         llvm::make_filter_range(knots[knotOf[own]].meetings, isOpen))
      for (Meeting::Seat seat : matching.meetings[meeting].seats)
        if (batch(seat.site).obstacles == 0)
          return seat;
  llvm_unreachable("an unfinished batch waits for nothing");
}

const Meeting &Simulation::meetingAt(Meeting::Seat seat) const {
  return matching.meetings[matching.meetingsOf(seat.site)[seat.message]];
}

/// The ranks that this message needs, and that have nothing to meet it with.
SmallVector<unsigned> Simulation::findAbsentTraces(Meeting::Seat seat) const {
  const Meeting &meeting = meetingAt(seat);
  SmallVector<unsigned> absent;
  if (meeting.seats.size() == meeting.expected)
    return absent;
  const Message &message = matching.action(seat.site).messages[seat.message];
  const Group &group = message.group->layout;
  Rank rank = matching.traces[seat.site.trace].rank;
  DenseSet<size_t> seated;
  for (Meeting::Seat other : meeting.seats)
    seated.insert(other.site.trace);
  for (auto [index, trace] : llvm::enumerate(matching.traces))
    if (message.isPointToPoint()
            ? trace.rank == peerOf(message, rank)
            : !seated.contains(index) && group.contains(trace.rank) &&
                  group.leader(trace.rank) == group.leader(rank))
      absent.push_back(index);
  return absent;
}

/// A partner that is not active yet. None may be absent.
Meeting::Seat Simulation::findLatePartner(Meeting::Seat seat) {
  return *llvm::find_if(meetingAt(seat).seats, [&](Meeting::Seat other) {
    return batch(other.site).obstacles > 0;
  });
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
  if (areNested && strictest->spread <= Spread::PerInstance)
    return finding.dependsOn(guards);
  if (std::optional<Finding> spread =
          blameSpread(finding.loc, "whether this finishes", guards))
    return spread->note(finding.loc, finding.message);
  finding.id = DiagId::Unproven;
  finding.message =
      "under conditions that the verifier cannot relate, " + finding.message;
  return finding.dependsOn(guards);
}

std::string Simulation::who(unsigned trace) const {
  return moduleInfo.describe(matching.traces[trace].rank);
}

Operation *Simulation::opAt(Meeting::Seat seat) const {
  const Action &action = matching.action(seat.site);
  return action.messages.empty() ? action.op : action.messages[seat.message].op;
}

std::string Simulation::what(Meeting::Seat seat) const {
  const Action &action = matching.action(seat.site);
  return action.messages.empty() ? "loop"
                                 : action.messages[seat.message].describe() +
                                       describe(action.iteration);
}

bool Simulation::finishesIfSendsAreBuffered() {
  if (!needsBuffering) {
    SimulationRules lenient = rules;
    lenient.buffersSends = true;
    Simulation other(moduleInfo, matching, lenient);
    needsBuffering =
        !other.play() &&
        llvm::none_of(llvm::seq<unsigned>(nextActions.size()),
                      [&](unsigned trace) { return other.isStuck(trace); });
  }
  return *needsBuffering;
}

constexpr StringLiteral kBufferingWarning =
    "this finishes as long as sends are buffered, so it may pass with small "
    "messages and hang with large ones";

void Simulation::explainAbsence(Meeting::Seat seat, unsigned absent) {
  // What a rank does after its trace was cut off is unknown.
  if (matching.traces[absent].stop)
    return;
  Finding finding(DiagId::Deadlock, opAt(seat)->getLoc(),
                  formatv("{0} waits forever in this {1}: {2} never comes",
                          who(seat.site.trace), what(seat), who(absent)));
  SmallVector<Meeting::Seat> involved = {seat};
  if (isStuck(absent)) {
    Terms unrelated;
    Meeting::Seat other = findBlocker({absent, nextActions[absent]}, unrelated);
    finding.note(opAt(other)->getLoc(), formatv("{0} waits in this {1} instead",
                                                who(absent), what(other)));
    involved.push_back(other);
  }
  if (finishesIfSendsAreBuffered())
    finding.note(finding.loc, kBufferingWarning.str());
  finding.note(finding.loc, "give " + who(absent) +
                                " the matching op, or take this one out");
  keep(weighGuards(finding, {matching.action(seat.site).guard}), involved);
}

void Simulation::explainCycle(ArrayRef<Meeting::Seat> cycle,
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
  bool sends = llvm::any_of(cycle, [&](Meeting::Seat wait) {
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
  std::vector<Meeting::Seat> chain;
  DenseMap<unsigned, size_t> places;
  llvm::scope_exit account([&] {
    for (Meeting::Seat seat : chain)
      explained.insert(seat.site.trace);
  });
  Meeting::Seat seat = findBlocker({trace, nextActions[trace]}, guards);
  while (places.try_emplace(matching.indexOf(seat.site), chain.size()).second) {
    if (explained.contains(seat.site.trace))
      return;
    chain.push_back(seat);
    if (SmallVector<unsigned> absent = findAbsentTraces(seat);
        !absent.empty()) {
      if (explained.insert(absent.front()).second)
        explainAbsence(seat, absent.front());
      return;
    }
    seat = findBlocker(findLatePartner(seat).site, guards);
  }
  explainCycle(ArrayRef(chain).drop_front(places[matching.indexOf(seat.site)]),
               guards);
}

} // namespace dtopt
