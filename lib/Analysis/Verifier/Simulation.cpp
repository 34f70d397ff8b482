#include "Simulation.h"

#include "Agreement.h"

using namespace mlir;

namespace dtopt {

Simulation::Simulation(const Model &model, const Matching &matching,
                       Queues queues)
    : model(model), matching(matching), batches(matching.actionCount()),
      attendances(matching.meetings.size()),
      nextActions(matching.traces.size()) {
  for (unsigned trace = 0; trace < matching.traces.size(); ++trace)
    orderQueues(trace, queues);
}

void Simulation::orderQueues(unsigned trace, Queues queues) {
  // The last batch in each queue. Null stands for the queues not listed.
  llvm::SmallMapVector<const GroupInfo *, unsigned, 4> last;
  for (unsigned index = 0; index < matching.traces[trace].actions.size();
       ++index) {
    const Action &action = matching.action({trace, index});
    if (action.kind != Action::Kind::Start)
      continue;
    Batch &current = batch({trace, index});
    auto queueBehind = [&](unsigned earlier) {
      if (earlier == index || llvm::is_contained(current.ahead, earlier))
        return;
      current.ahead.push_back(earlier);
      ++current.obstacles;
      batch({trace, earlier}).behind.push_back(index);
    };
    if (action.takesAllQueues || queues == Queues::OnePerRank) {
      for (auto [group, earlier] : last)
        queueBehind(earlier);
      last.clear();
      last[nullptr] = index;
      continue;
    }
    for (const Message &message : action.messages) {
      const GroupInfo *queue =
          last.contains(message.group) ? message.group : nullptr;
      if (last.contains(queue))
        queueBehind(last[queue]);
      last[message.group] = index;
    }
  }
}

void Simulation::removeObstacle(Site site) {
  if (--batch(site).obstacles == 0)
    newlyActive.push_back(site);
}

void Simulation::advance(unsigned trace) {
  for (unsigned &next = nextActions[trace]; isStuck(trace); ++next) {
    Site site{trace, next};
    const Action &action = matching.action(site);
    if (action.kind == Action::Kind::Wait)
      site.action = action.target;
    else if (action.kind == Action::Kind::Start || batch(site).obstacles > 0)
      removeObstacle(site);
    if (action.kind != Action::Kind::Start && !batch(site).isFinished)
      return;
  }
}

void Simulation::finish(Site site) {
  batch(site).isFinished = true;
  for (unsigned later : batch(site).behind)
    removeObstacle({site.trace, later});
  advance(site.trace);
}

std::optional<Finding> Simulation::compare(Attendance &attendance,
                                           Meeting::Seat seat) {
  if (matching.action(seat.site).messages.empty())
    return std::nullopt;
  auto partyAt = [&](Meeting::Seat at) -> Party {
    const Action &action = matching.action(at.site);
    return {matching.traces[at.site.trace].rank, action.guard,
            action.messages[at.message]};
  };
  if (attendance.count == 0) {
    attendance.first = seat;
    return std::nullopt;
  }
  std::optional<Finding> finding =
      findDisagreement(model, partyAt(attendance.first), partyAt(seat));
  // A message without a label meets any, so it cannot be the yardstick.
  if (!partyAt(attendance.first).message.label)
    attendance.first = seat;
  return finding;
}

std::optional<Finding> Simulation::activate(Site site) {
  ArrayRef<unsigned> meetings = matching.meetingsOf(site);
  batch(site).openMessages = meetings.size();
  if (meetings.empty())
    finish(site);
  for (unsigned message = 0; message < meetings.size(); ++message) {
    const Meeting &meeting = matching.meetings[meetings[message]];
    Attendance &attendance = attendances[meetings[message]];
    std::optional<Finding> finding = compare(attendance, {site, message});
    if (finding && !finding->canBeTrusted)
      return finding;
    if (!doubt)
      doubt = finding;
    if (++attendance.count == meeting.expected)
      for (Meeting::Seat seat : meeting.seats)
        if (--batch(seat.site).openMessages == 0)
          finish(seat.site);
  }
  return std::nullopt;
}

std::optional<Finding> Simulation::run() {
  for (unsigned trace = 0; trace < nextActions.size(); ++trace)
    advance(trace);
  std::optional<Finding> fault;
  for (; !newlyActive.empty() && !fault; newlyActive.pop_front())
    fault = activate(newlyActive.front());
  for (unsigned trace = 0; trace < nextActions.size() && !fault; ++trace)
    if (isStuck(trace)) {
      fault = explainDeadlock(trace);
      break;
    }
  keepFirstDefinite(doubt, fault);
  return doubt;
}

} // namespace dtopt
