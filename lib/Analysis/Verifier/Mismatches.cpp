// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compares the ranks on each channel, although their traces have gaps.

#include "Mismatches.h"

#include "Agreement.h"
#include "Matching.h"

using namespace mlir;

namespace dtopt {
namespace {

/// The groups in which a trace lacks messages so far.
class Gaps {
public:
  void add(const ModuleInfo &moduleInfo, const Reach &reach,
           Operation *skipped) {
    skipped->walk([&](Operation *op) {
      if (auto one = dyn_cast<CommunicationOpInterface>(op))
        groups.insert(moduleInfo.findGroup(one.getTransfer().group));
      else if (Operation *actor = reach.findActing(op))
        hasAll |= !isa<StartOp, WaitOp>(op) && !op->isProperAncestor(actor);
    });
  }
  bool contains(const GroupInfo *group) const {
    return hasAll || groups.contains(group);
  }

private:
  DenseSet<const GroupInfo *> groups;
  bool hasAll = false;
};

/// What one rank does on a channel.
struct Side {
  size_t trace;
  bool sends;
  std::vector<Party> parties;
  /// How many of them come before any gap.
  size_t placed = 0;
};

} // namespace

/// The fault if the two were matched.
static std::optional<Finding> compareIfMatched(const ModuleInfo &moduleInfo,
                                               const Party &a, Party b) {
  b.guard = a.guard;
  std::optional<Finding> finding = findDisagreement(moduleInfo, a, b);
  return finding && isMismatch(finding->id) ? finding : std::nullopt;
}

/// One of `mine` that suits none of `theirs`, which must be all there are.
static std::optional<Finding> findUnsuited(const ModuleInfo &moduleInfo,
                                           ArrayRef<Party> mine,
                                           ArrayRef<Party> theirs) {
  auto distinct = [](ArrayRef<Party> parties) {
    DenseSet<std::pair<Operation *, const Term *>> seen;
    SmallVector<const Party *> kept;
    for (const Party &party : parties)
      if (seen.insert({party.message.op, party.message.peer}).second)
        kept.push_back(&party);
    return kept;
  };
  SmallVector<const Party *> partners = distinct(theirs);
  std::optional<Finding> doubtful;
  bool anySuits = false;
  // Neighbours tend to suit neighbours, which keeps the search short.
  size_t last = 0;
  for (const Party *party : distinct(mine)) {
    size_t tried = 0;
    for (; tried < partners.size() &&
           compareIfMatched(moduleInfo, *party, *partners[last]);
         ++tried)
      last = (last + 1) % partners.size();
    anySuits |= tried < partners.size();
    if (tried < partners.size() || partners.empty())
      continue;
    std::optional<Finding> finding =
        compareIfMatched(moduleInfo, *party, *partners[last]);
    if (party->guard->divergence <= Divergence::PerInstance)
      return finding;
    // An unknown condition may keep it to other ranks than this one.
    keepFirstDefinite(doubtful, finding);
  }
  return anySuits ? std::nullopt : doubtful;
}

std::optional<Finding> findMismatch(const ModuleInfo &moduleInfo,
                                    const Reach &reach,
                                    ArrayRef<Trace> traces) {
  llvm::MapVector<Channel, std::deque<Side>> channels;
  std::vector<Gaps> gaps(traces.size());
  for (auto [index, trace] : llvm::enumerate(traces))
    for (const Action &action : trace.actions) {
      if (action.kind == Action::Kind::Gap)
        gaps[index].add(moduleInfo, reach, action.op);
      for (const Message &message : action.messages) {
        std::deque<Side> &sides = channels[channelOf(message, trace.rank)];
        bool sends = message.is(TransferKind::Send);
        auto side = llvm::find_if(llvm::reverse(sides), [&](const Side &one) {
          return one.trace != index || one.sends == sends;
        });
        Side &own = side != sides.rend() && side->trace == index
                        ? *side
                        : sides.emplace_back(Side{index, sends});
        own.parties.push_back(
            {trace.rank, action.guard, message, action.iteration});
        own.placed += gaps[index].contains(message.group) ? 0 : 1;
      }
    }

  for (const auto &[channel, sides] : channels)
    for (const Side &other : llvm::drop_begin(sides)) {
      const Side &first = sides.front();
      size_t paired = 0;
      for (; paired < std::min(first.placed, other.placed) &&
             first.parties[paired].guard == other.parties[paired].guard;
           ++paired)
        if (std::optional<Finding> finding = compareIfMatched(
                moduleInfo, first.parties[paired], other.parties[paired]))
          return finding;
      for (auto [a, b] : {std::pair(&first, &other), std::pair(&other, &first)})
        if (!traces[b->trace].stop &&
            !gaps[b->trace].contains(std::get<0>(channel)))
          if (std::optional<Finding> finding = findUnsuited(
                  moduleInfo, ArrayRef(a->parties).drop_front(paired),
                  b->parties))
            return finding;
    }
  return std::nullopt;
}

} // namespace dtopt
