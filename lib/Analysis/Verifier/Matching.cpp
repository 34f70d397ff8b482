// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Pairs the n-th messages on each channel, and the loops that exchange them.

#include "Matching.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;

namespace dtopt {

Rank peerOf(const Message &message, Rank rank) {
  return message.group->layout.member(rank,
                                      message.peer->asInteger().value_or(0));
}

Channel channelOf(const Message &message, Rank rank) {
  if (message.is(TransferKind::Send))
    return {message.group, rank, peerOf(message, rank), message.tag};
  if (message.is(TransferKind::Recv))
    return {message.group, peerOf(message, rank), rank, message.tag};
  return {message.group, message.group->layout.leader(rank), -1, nullptr};
}

size_t TracedMembers::count(const GroupInfo *group, Rank leader) {
  auto [counts, isNew] = byGroup.try_emplace(group);
  if (isNew)
    for (const Trace &trace : traces)
      if (group->layout.contains(trace.rank))
        ++counts->second[group->layout.leader(trace.rank)];
  return counts->second.lookup(leader);
}

Matching::Matching(ArrayRef<Trace> traces) : traces(traces) {
  TracedMembers tracedMembers(traces);
  auto countExpected = [&](const Channel &channel) -> size_t {
    auto [group, leader, receiver, tag] = channel;
    return receiver >= 0 ? 2 : tracedMembers.count(group, leader);
  };

  DenseMap<Channel, SmallVector<unsigned>> channels;
  for (auto [traceIndex, trace] : llvm::enumerate(traces)) {
    firstActions.push_back(actionCount());
    // Sends and receives are counted apart, since a rank may send to itself.
    DenseMap<Channel, unsigned> used[2];
    for (auto [actionIndex, action] : llvm::enumerate(trace.actions)) {
      Site site{static_cast<unsigned>(traceIndex),
                static_cast<unsigned>(actionIndex)};
      auto &own = matchesByAction.emplace_back();
      for (const Message &message : action.messages) {
        Channel channel = channelOf(message, trace.rank);
        SmallVector<unsigned> &sequence = channels[channel];
        unsigned ordinal = used[message.is(TransferKind::Send)][channel]++;
        if (ordinal == sequence.size()) {
          sequence.push_back(matches.size());
          matches.push_back({{}, countExpected(channel)});
        }
        matches[sequence[ordinal]].endpoints.push_back(
            {site, static_cast<unsigned>(own.size())});
        own.push_back(sequence[ordinal]);
      }
    }
  }
}

std::optional<Finding> Matching::tieLoops(const ModuleInfo &moduleInfo) {
  // A loop is known by the site of its end. `around` gives the innermost loop
  // that an action is in.
  std::vector<Site> ends;
  DenseMap<unsigned, unsigned> around;
  for (unsigned trace = 0; trace < traces.size(); ++trace)
    for (unsigned last = 0; last < traces[trace].actions.size(); ++last) {
      const Action &end = action({trace, last});
      if (end.kind != Action::Kind::LeaveLoop)
        continue;
      for (unsigned inner = end.target; inner < last; ++inner)
        around.try_emplace(indexOf({trace, inner}), ends.size());
      ends.push_back({trace, last});
    }

  llvm::IntEqClasses partners(ends.size());
  for (const Match &match : matches)
    for (const Match::Endpoint &endpoint : llvm::drop_begin(match.endpoints)) {
      // Equal guards put both messages equally deep in loops.
      auto mine = around.find(indexOf(match.endpoints.front().site));
      auto theirs = around.find(indexOf(endpoint.site));
      while (mine != around.end() && theirs != around.end()) {
        partners.join(mine->second, theirs->second);
        mine = around.find(indexOf(ends[mine->second]));
        theirs = around.find(indexOf(ends[theirs->second]));
      }
    }
  partners.compress();

  size_t first = matches.size();
  matches.resize(first + partners.getNumClasses());
  for (auto [loop, end] : llvm::enumerate(ends)) {
    Match &match = matches[first + partners[loop]];
    if (!match.endpoints.empty() &&
        match.endpoints.back().site.trace == end.trace)
      return Finding(DiagId::Unproven, action(end).op->getLoc(),
                     "on " + moduleInfo.describe(traces[end.trace].rank) +
                         ", two loops communicate with one loop of another "
                         "rank, and their lengths are not constants")
          .note(action(match.endpoints.back().site).op->getLoc(),
                "the other loop; give all ranks the same loops")
          .dependsOn(action(end).guard);
    match.endpoints.push_back({end, 0});
    ++match.expected;
    matchesByAction[indexOf(end)] = {
        static_cast<unsigned>(first + partners[loop])};
  }
  return std::nullopt;
}

} // namespace dtopt
