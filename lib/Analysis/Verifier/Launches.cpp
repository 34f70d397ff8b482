// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Orders a batch's ops into launches, and keeps the order within each channel.

#include "Launches.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <map>
#include <set>

using namespace mlir;

namespace dtopt {

/// Ops that may be on one channel match by their order, which therefore stays.
/// They are known by their group, and for a message by its kind.
using Direction = std::pair<int64_t, TransferKind>;

static Direction directionOf(const ModuleInfo &moduleInfo,
                             const Transfer &transfer) {
  const GroupInfo *group = moduleInfo.findGroup(transfer.group);
  return {group ? int64_t{group->index} : -1,
          transfer.isPointToPoint() ? transfer.kind : TransferKind::Barrier};
}

namespace {

/// The latest delay so far of the ops that a next one must not overtake.
class Precedence {
public:
  int64_t follow(Direction direction, const Transfer &transfer, int64_t delay) {
    Latest &latest = latests[direction];
    std::optional<int64_t> peer;
    if (transfer.isPointToPoint())
      peer = getConstantIntValue(transfer.peer);
    int64_t &own = peer ? latest.byPeer[*peer] : latest.ofUnknownPeers;
    own = std::max({delay, own, peer ? latest.ofUnknownPeers : latest.ofAll});
    latest.ofAll = std::max(latest.ofAll, own);
    return own;
  }

private:
  struct Latest {
    int64_t ofAll = 0, ofUnknownPeers = 0;
    std::map<int64_t, int64_t> byPeer;
  };
  std::map<Direction, Latest> latests;
};

} // namespace

static void assignIn(StartOp batch, const ModuleInfo &moduleInfo,
                     const Delays &delays, int64_t Delay::*measure,
                     Launches &launches) {
  // By delay, group, and whether they are collectives.
  std::map<std::tuple<int64_t, int64_t, bool>,
           SmallVector<CommunicationOpInterface>>
      ties;
  Precedence precedence;
  for (auto op : batch.getBody()->getOps<CommunicationOpInterface>()) {
    Transfer transfer = op.getTransfer();
    Direction direction = directionOf(moduleInfo, transfer);
    ties[{precedence.follow(direction, transfer, delays.lookup(op).*measure),
          direction.first, !transfer.isPointToPoint()}]
        .push_back(op);
  }

  int64_t launch = -1;
  for (const auto &[key, ops] : ties)
    for (auto [index, op] : llvm::enumerate(ops))
      launches[op] = index == 0 || std::get<bool>(key) ? ++launch : launch;
}

Launches assignLaunches(const ModuleInfo &moduleInfo, const Delays &delays,
                        int64_t Delay::*measure) {
  Launches launches;
  moduleInfo.module->walk([&](StartOp batch) {
    assignIn(batch, moduleInfo, delays, measure, launches);
  });
  return launches;
}

std::vector<Action> splitIntoLaunches(const Action &batch,
                                      const Launches &launches) {
  std::map<int64_t, SmallVector<Message, 0>> parts;
  for (const Message &message : batch.messages)
    parts[launches.lookup(message.op)].push_back(message);
  std::vector<Action> actions;
  actions.reserve(parts.size());
  for (auto &[launch, messages] : parts)
    actions.push_back({.kind = batch.kind,
                       .op = batch.op,
                       .guard = batch.guard,
                       .messages = std::move(messages),
                       .iteration = batch.iteration});
  return actions;
}

/// NCCL has a round for each distance to a peer. It runs eight rounds at once,
/// with one send and one receive in each.
bool mayRunSerially(const Action &launch, Rank rank) {
  constexpr int64_t kRoundsAtOnce = 8;
  if (launch.messages.size() < 2)
    return false;
  std::set<std::pair<bool, const Term *>> seen;
  return launch.messages.front().group->layout.size(rank) > kRoundsAtOnce ||
         !llvm::all_of(launch.messages, [&](const Message &message) {
           return seen.emplace(message.is(TransferKind::Send), message.peer)
               .second;
         });
}

} // namespace dtopt
