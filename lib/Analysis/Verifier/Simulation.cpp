#include "Simulation.h"

#include "Evidence.h"
#include "Launches.h"

using namespace mlir;

namespace dtopt {

constexpr size_t kExplanationBudget = size_t{1} << 25;

Simulation::Simulation(const ModuleInfo &moduleInfo, const Matching &matching,
                       SimulationRules rules, Observations *observations)
    : moduleInfo(moduleInfo), matching(matching), rules(rules),
      observations(observations), batches(matching.actionCount()),
      attendances(matching.meetings.size()),
      nextActions(matching.traces.size()) {
  for (unsigned trace = 0; trace < matching.traces.size(); ++trace)
    orderQueues(trace);
  if (rules.hasLaunches)
    tieLaunches();
}

void Simulation::tieLaunches() {
  knotOf.grow(matching.meetings.size());
  for (unsigned trace = 0; trace < matching.traces.size(); ++trace)
    for (unsigned index = 0;
         const Action &action : matching.traces[trace].actions) {
      ArrayRef<unsigned> meetings = matching.meetingsOf({trace, index++});
      if (mayRunInTurn(action, matching.traces[trace].rank))
        for (unsigned meeting : meetings)
          knotOf.join(meetings.front(), meeting);
    }
  knotOf.compress();
  knots.resize(knotOf.getNumClasses());
  for (unsigned meeting = 0; meeting < matching.meetings.size(); ++meeting)
    knots[knotOf[meeting]].meetings.push_back(meeting);
}

void Simulation::orderQueues(unsigned trace) {
  // The last batch in each queue. Null stands for the queues not listed.
  llvm::SmallMapVector<const GroupInfo *, unsigned, 4> last;
  for (unsigned index = 0; index < matching.traces[trace].actions.size();
       ++index) {
    const Action &action = matching.action({trace, index});
    // A library that matches by tags has no queues.
    if (action.kind != Action::Kind::Start ||
        (!action.messages.empty() && action.messages.front().tag))
      continue;
    Batch &current = batch({trace, index});
    auto queueBehind = [&](unsigned earlier) {
      if (earlier == index || llvm::is_contained(current.ahead, earlier))
        return;
      current.ahead.push_back(earlier);
      ++current.obstacles;
      batch({trace, earlier}).behind.push_back(index);
    };
    if (action.takesAllQueues || rules.queues == Queues::OnePerRank) {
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
    if (action.isAssumed && !rules.hasAssumedWaits)
      continue;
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
  if (observations && matching.meetingsOf(site).size() > 1)
    observeDelays(site);
  for (unsigned later : batch(site).behind) {
    Batch &next = batch({site.trace, later});
    next.endsAt = next.startsAt =
        std::max(next.startsAt, batch(site).endsAt + 1);
    removeObstacle({site.trace, later});
  }
  advance(site.trace);
}

Party Simulation::partyAt(Meeting::Seat seat) const {
  const Action &action = matching.action(seat.site);
  return {matching.traces[seat.site.trace].rank, action.guard,
          action.messages[seat.message], action.iteration};
}

void Simulation::keep(Finding finding, ArrayRef<Meeting::Seat> involved) {
  bool isNew = true;
  for (Meeting::Seat seat : involved) {
    isNew &= !blamedOps.contains(opAt(seat));
    if (!matching.action(seat.site).messages.empty())
      isNew &= !blamedChannels.contains(
          channelOf(partyAt(seat).message, partyAt(seat).rank));
  }
  for (Meeting::Seat seat : involved) {
    blamedOps.insert(opAt(seat));
    if (!matching.action(seat.site).messages.empty())
      blamedChannels.insert(
          channelOf(partyAt(seat).message, partyAt(seat).rank));
  }
  if (!isNew)
    return;
  faults.push_back(std::move(finding));
  culprits.emplace_back(involved);
}

std::optional<Finding> Simulation::compare(Attendance &attendance,
                                           Meeting::Seat seat) {
  if (matching.action(seat.site).messages.empty())
    return std::nullopt;
  if (attendance.count == 0) {
    attendance.first = seat;
    return std::nullopt;
  }
  std::optional<Finding> finding =
      findDisagreement(moduleInfo, partyAt(attendance.first), partyAt(seat));
  // Ops that disagree in what they carry still meet in order, so the rest
  // holds.
  if (finding && finding->conditions.empty() &&
      finding->id != DiagId::Unproven) {
    keep(*finding, {attendance.first, seat});
    finding.reset();
  }
  // A message without a label meets any, so it cannot be the yardstick.
  if (!partyAt(attendance.first).message.label)
    attendance.first = seat;
  return finding;
}

void Simulation::observeDelays(Site site) {
  auto times =
      llvm::map_to_vector(matching.meetingsOf(site), [&](unsigned meeting) {
        return int64_t{attendances[meeting].time};
      });
  int64_t first = *llvm::min_element(times);
  for (auto [message, time] :
       llvm::zip(matching.action(site).messages, times)) {
    Delay &delay =
        observations->delays.try_emplace(message.op, Delay{time - first})
            .first->second;
    delay = {std::min(delay.least, time - first), delay.total + time - first};
  }
}

void Simulation::observe(unsigned number) {
  const Meeting &meeting = matching.meetings[number];
  if (matching.action(meeting.seats.front().site).messages.empty())
    return;
  const Message &first = partyAt(meeting.seats.front()).message;
  const auto *sender = llvm::find_if(meeting.seats, [&](Meeting::Seat seat) {
    return isSender(partyAt(seat));
  });
  unsigned &time = attendances[number].time;
  for (Meeting::Seat seat : meeting.seats)
    time = std::max(time, batch(seat.site).startsAt);
  for (Meeting::Seat seat : meeting.seats) {
    const Message &message = partyAt(seat).message;
    Batch &own = batch(seat.site);
    own.endsAt = std::max(own.endsAt, time);
    if (message.is(TransferKind::Send))
      observations->pairs[message.group].insert(
          {message.group->layout.position(partyAt(seat).rank).value_or(0),
           message.peer->asInteger().value_or(0)});
    if (message.sizes != first.sizes ||
        llvm::is_contained(message.sizes, nullptr))
      observations->groupsWithOpenSizes.insert(message.group);
    if (sender != meeting.seats.end() && !message.is(TransferKind::Send))
      observations->senders[message.op].insert(opAt(*sender));
  }
}

void Simulation::noteFull(unsigned meeting) {
  if (knots.empty())
    complete(meeting);
  else if (Knot &knot = knots[knotOf[meeting]];
           ++knot.full == knot.meetings.size())
    for (unsigned member : knot.meetings)
      complete(member);
}

void Simulation::complete(unsigned meeting) {
  if (observations)
    observe(meeting);
  for (Meeting::Seat seat : matching.meetings[meeting].seats) {
    const Action &action = matching.action(seat.site);
    if (rules.buffersSends && !action.messages.empty() &&
        action.messages[seat.message].is(TransferKind::Send))
      continue;
    if (--batch(seat.site).openMessages == 0)
      finish(seat.site);
  }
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
      noteFull(meetings[message]);
    if (rules.buffersSends && !matching.action(site).messages.empty() &&
        partyAt({site, message}).message.is(TransferKind::Send) &&
        --batch(site).openMessages == 0)
      finish(site);
  }
  return std::nullopt;
}

std::optional<Finding> Simulation::play() {
  for (unsigned trace = 0; trace < nextActions.size(); ++trace)
    advance(trace);
  for (; !newlyActive.empty(); newlyActive.pop_front())
    if (std::optional<Finding> finding = activate(newlyActive.front()))
      return finding;
  return std::nullopt;
}

void Simulation::attachEvidence(size_t clashes) {
  // The ends of loops are no ops to show, and nobody asks about launches.
  if (rules.hasAssumedWaits || rules.hasLaunches || culprits.empty())
    return;
  Evidence evidence(*this);
  for (auto [index, seats] : llvm::enumerate(culprits))
    faults[index].evidence = std::make_shared<llvm::json::Object>(
        index >= clashes ? evidence.ofWaits(seats.front())
                         : evidence.ofClash(seats[0], seats[1]));
}

std::optional<Finding> Simulation::run() {
  std::optional<Finding> last = play();
  size_t clashes = faults.size();
  // Each explanation may look at all traces.
  size_t explanationsLeft = 1 + kExplanationBudget / (nextActions.size() + 1);
  for (unsigned trace = 0;
       !last && trace < nextActions.size() && explanationsLeft > 0; ++trace)
    if (isStuck(trace) && !explained.contains(trace)) {
      explainDeadlock(trace);
      --explanationsLeft;
    }
  if (last)
    faults.push_back(std::move(*last));
  attachEvidence(clashes);
  if (!faults.empty()) {
    faults.front().others.assign(faults.begin() + 1, faults.end());
    keepFirstDefinite(doubt, faults.front());
  }
  return doubt;
}

} // namespace dtopt
