// Explains why a simulation stopped, by following who waits for whom.

#include "Simulation.h"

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
  const unsigned *open = llvm::find_if(meetings, [&](unsigned meeting) {
    return attendances[meeting].count < matching.meetings[meeting].expected;
  });
  return {site, static_cast<unsigned>(open - meetings.begin())};
}

/// A rank that this message needs, and whose trace has nothing to meet it with.
std::optional<unsigned> Simulation::findAbsentTrace(Meeting::Seat seat) const {
  const Meeting &meeting =
      matching.meetings[matching.meetingsOf(seat.site)[seat.message]];
  if (meeting.seats.size() == meeting.expected)
    return std::nullopt;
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
      return index;
  return std::nullopt;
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
  finding.rule = Rule::Unproven;
  finding.message =
      "under conditions that the verifier cannot relate, " + finding.message;
  return finding.dependsOn(guards);
}

std::optional<Finding> Simulation::explainDeadlock(unsigned trace) {
  auto who = [&](unsigned index) {
    return model.describe(matching.traces[index].rank);
  };
  auto opAt = [&](Meeting::Seat seat) {
    const Action &action = matching.action(seat.site);
    return action.messages.empty() ? action.op
                                   : action.messages[seat.message].op;
  };
  auto what = [&](Meeting::Seat seat) -> std::string {
    const Action &action = matching.action(seat.site);
    return action.messages.empty() ? "loop"
                                   : action.messages[seat.message].describe();
  };

  Terms guards;
  std::vector<Meeting::Seat> chain;
  DenseMap<unsigned, size_t> places;
  Meeting::Seat seat = findBlocker({trace, nextActions[trace]}, guards);
  for (;
       places.try_emplace(matching.indexOf(seat.site), chain.size()).second;) {
    chain.push_back(seat);
    if (std::optional<unsigned> absent = findAbsentTrace(seat)) {
      // What a rank does after its trace was cut off is unknown.
      if (matching.traces[*absent].stop)
        return std::nullopt;
      Finding finding(Rule::Deadlock, opAt(seat)->getLoc(),
                      formatv("{0} waits forever in this {1}: {2} never comes",
                              who(seat.site.trace), what(seat), who(*absent)));
      if (isStuck(*absent)) {
        Terms unrelated;
        Meeting::Seat other =
            findBlocker({*absent, nextActions[*absent]}, unrelated);
        finding.note(opAt(other)->getLoc(),
                     formatv("{0} waits in this {1} instead", who(*absent),
                             what(other)));
      }
      finding.note(finding.loc, "give " + who(*absent) +
                                    " the matching op, or take this one out");
      return weighGuards(finding, {matching.action(seat.site).guard});
    }
    const Meeting &meeting =
        matching.meetings[matching.meetingsOf(seat.site)[seat.message]];
    const auto *late = llvm::find_if(meeting.seats, [&](Meeting::Seat other) {
      return batch(other.site).obstacles > 0;
    });
    seat = findBlocker(late->site, guards);
  }

  auto cycle = ArrayRef(chain).drop_front(places[matching.indexOf(seat.site)]);
  Finding finding(
      Rule::Deadlock, opAt(cycle.front())->getLoc(),
      formatv("{0} waits forever in this {1}: the waits form a cycle "
              "of {2}",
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
  bool sends = llvm::any_of(
      cycle, [&](Meeting::Seat wait) { return isa<SendOp>(opAt(wait)); });
  finding.note(finding.loc,
               sends ? "sends are not buffered: let one rank receive first, or "
                       "put the send and the receive in one dtopt.start"
                     : "issue these ops in one order on all ranks");
  return weighGuards(finding, guards);
}

} // namespace dtopt
