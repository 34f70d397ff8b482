// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Advances each rank until it blocks, and compares ops as they reach a match.

#include "Simulation.h"

#include "Evidence.h"
#include "Launches.h"

using namespace mlir;

namespace dtopt {

constexpr size_t kExplanationBudget = size_t{1} << 25;

Simulation::Simulation(const ModuleInfo &moduleInfo, const Matching &matching,
                       SimulationOptions options, Observations *observations)
    : moduleInfo(moduleInfo), matching(matching), options(options),
      observations(observations), batches(matching.actionCount()),
      matchStates(matching.matches.size()),
      nextActions(matching.traces.size()) {
  for (unsigned trace = 0; trace < matching.traces.size(); ++trace)
    orderQueues(trace);
  if (options.hasLaunches)
    tieLaunches();
}

void Simulation::tieLaunches() {
  tiedSetOf.grow(matching.matches.size());
  for (unsigned trace = 0; trace < matching.traces.size(); ++trace)
    for (unsigned index = 0;
         const Action &action : matching.traces[trace].actions) {
      ArrayRef<unsigned> matches = matching.matchesOf({trace, index++});
      if (mayRunSerially(action, matching.traces[trace].rank))
        for (unsigned match : matches)
          tiedSetOf.join(matches.front(), match);
    }
  tiedSetOf.compress();
  tiedSets.resize(tiedSetOf.getNumClasses());
  for (unsigned match = 0; match < matching.matches.size(); ++match)
    tiedSets[tiedSetOf[match]].matches.push_back(match);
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
    if (action.takesAllQueues || options.queues == Queues::OnePerRank) {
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
    if (action.isAssumed && !options.hasAssumedWaits)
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
  if (observations && matching.matchesOf(site).size() > 1)
    observeDelays(site);
  for (unsigned later : batch(site).behind) {
    Batch &next = batch({site.trace, later});
    next.endsAt = next.startsAt =
        std::max(next.startsAt, batch(site).endsAt + 1);
    removeObstacle({site.trace, later});
  }
  advance(site.trace);
}

Party Simulation::partyAt(Match::Endpoint endpoint) const {
  const Action &action = matching.action(endpoint.site);
  return {matching.traces[endpoint.site.trace].rank, action.guard,
          action.messages[endpoint.message], action.iteration};
}

void Simulation::keep(Finding finding, ArrayRef<Match::Endpoint> involved) {
  bool isNew = true;
  for (Match::Endpoint endpoint : involved) {
    isNew &= !blamedOps.contains(opAt(endpoint));
    if (!matching.action(endpoint.site).messages.empty())
      isNew &= !blamedChannels.contains(
          channelOf(partyAt(endpoint).message, partyAt(endpoint).rank));
  }
  for (Match::Endpoint endpoint : involved) {
    blamedOps.insert(opAt(endpoint));
    if (!matching.action(endpoint.site).messages.empty())
      blamedChannels.insert(
          channelOf(partyAt(endpoint).message, partyAt(endpoint).rank));
  }
  if (!isNew)
    return;
  faults.push_back(std::move(finding));
  culprits.emplace_back(involved);
}

std::optional<Finding> Simulation::compare(MatchState &matchState,
                                           Match::Endpoint endpoint) {
  if (matching.action(endpoint.site).messages.empty())
    return std::nullopt;
  if (matchState.count == 0) {
    matchState.first = endpoint;
    return std::nullopt;
  }
  std::optional<Finding> finding = findDisagreement(
      moduleInfo, partyAt(matchState.first), partyAt(endpoint));
  // Ops that disagree in what they carry still match in order, so the rest
  // holds.
  if (finding && finding->conditions.empty() &&
      finding->id != DiagId::Unproven) {
    keep(*finding, {matchState.first, endpoint});
    finding.reset();
  }
  // A message without a label agrees with any, so it cannot be the reference.
  if (!partyAt(matchState.first).message.label)
    matchState.first = endpoint;
  return finding;
}

void Simulation::observeDelays(Site site) {
  auto times =
      llvm::map_to_vector(matching.matchesOf(site), [&](unsigned match) {
        return int64_t{matchStates[match].time};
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
  const Match &match = matching.matches[number];
  if (matching.action(match.endpoints.front().site).messages.empty())
    return;
  const Message &first = partyAt(match.endpoints.front()).message;
  const auto *sender =
      llvm::find_if(match.endpoints, [&](Match::Endpoint endpoint) {
        return isSender(partyAt(endpoint));
      });
  unsigned &time = matchStates[number].time;
  for (Match::Endpoint endpoint : match.endpoints)
    time = std::max(time, batch(endpoint.site).startsAt);
  for (Match::Endpoint endpoint : match.endpoints) {
    const Message &message = partyAt(endpoint).message;
    Batch &own = batch(endpoint.site);
    own.endsAt = std::max(own.endsAt, time);
    if (message.is(TransferKind::Send))
      observations->pairs[message.group].insert(
          {message.group->layout.position(partyAt(endpoint).rank).value_or(0),
           message.peer->asInteger().value_or(0)});
    if (message.sizes != first.sizes ||
        llvm::is_contained(message.sizes, nullptr))
      observations->groupsWithOpenSizes.insert(message.group);
    if (sender != match.endpoints.end() && !message.is(TransferKind::Send))
      observations->senders[message.op].insert(opAt(*sender));
  }
}

void Simulation::noteFull(unsigned match) {
  if (tiedSets.empty())
    complete(match);
  else if (TiedMatches &tied = tiedSets[tiedSetOf[match]];
           ++tied.full == tied.matches.size())
    for (unsigned member : tied.matches)
      complete(member);
}

void Simulation::complete(unsigned match) {
  if (observations)
    observe(match);
  for (Match::Endpoint endpoint : matching.matches[match].endpoints) {
    const Action &action = matching.action(endpoint.site);
    if (options.buffersSends && !action.messages.empty() &&
        action.messages[endpoint.message].is(TransferKind::Send))
      continue;
    if (--batch(endpoint.site).openMessages == 0)
      finish(endpoint.site);
  }
}

std::optional<Finding> Simulation::activate(Site site) {
  ArrayRef<unsigned> matches = matching.matchesOf(site);
  batch(site).openMessages = matches.size();
  if (matches.empty())
    finish(site);
  for (unsigned message = 0; message < matches.size(); ++message) {
    const Match &match = matching.matches[matches[message]];
    MatchState &matchState = matchStates[matches[message]];
    std::optional<Finding> finding = compare(matchState, {site, message});
    if (finding && !finding->canBeTrusted)
      return finding;
    if (!firstUnproven)
      firstUnproven = finding;
    if (++matchState.count == match.expected)
      noteFull(matches[message]);
    if (options.buffersSends && !matching.action(site).messages.empty() &&
        partyAt({site, message}).message.is(TransferKind::Send) &&
        --batch(site).openMessages == 0)
      finish(site);
  }
  return std::nullopt;
}

std::optional<Finding> Simulation::simulate() {
  for (unsigned trace = 0; trace < nextActions.size(); ++trace)
    advance(trace);
  for (; !newlyActive.empty(); newlyActive.pop_front())
    if (std::optional<Finding> finding = activate(newlyActive.front()))
      return finding;
  return std::nullopt;
}

void Simulation::attachEvidence(size_t clashes) {
  // The ends of loops are no ops to show, and nobody asks about launches.
  if (options.hasAssumedWaits || options.hasLaunches || culprits.empty())
    return;
  Evidence evidence(*this);
  for (auto [index, endpoints] : llvm::enumerate(culprits))
    faults[index].evidence = std::make_shared<llvm::json::Object>(
        index >= clashes ? evidence.ofWaits(endpoints.front())
                         : evidence.ofClash(endpoints[0], endpoints[1]));
}

std::optional<Finding> Simulation::run() {
  std::optional<Finding> last = simulate();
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
    keepFirstDefinite(firstUnproven, faults.front());
  }
  return firstUnproven;
}

} // namespace dtopt
