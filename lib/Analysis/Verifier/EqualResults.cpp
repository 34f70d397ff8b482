// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Groups collectives by their kind and operands, to find those with equal
// results.

#include "EqualResults.h"

#include "Matching.h"

#include <map>

using namespace mlir;

namespace dtopt {
namespace {

/// What one instance's traced members bring to one collective.
struct Contributions {
  const Message *message;
  const Term *guard;
  Rank rank;
  std::map<int64_t, const Term *> byPosition;
  bool isKnown = true;
};

} // namespace

/// Where this is the same, the traced members of two instances stand for the
/// same positions.
static std::vector<std::vector<int64_t>> describeInstances(const Group &group) {
  std::vector<std::vector<int64_t>> form = {group.getAxes()};
  for (int64_t axis : group.getAxes())
    form.push_back(group.getFilter().allowed[axis]);
  return form;
}

EqualResults findEqualResults(ArrayRef<Trace> traces, Guards guards) {
  llvm::MapVector<const Term *, Contributions> collectives;
  for (const Trace &trace : traces)
    for (const Action &action : trace.actions)
      for (const Message &message : action.messages) {
        if (!message.result)
          continue;
        Contributions &own =
            collectives
                .try_emplace(message.result,
                             Contributions{&message, action.guard, trace.rank})
                .first->second;
        own.byPosition[*message.group->layout.position(trace.rank)] =
            message.operand;
        own.isKnown &= message.operand &&
                       (guards == Guards::Ignored || action.guard == own.guard);
      }

  using Key = std::tuple<std::vector<std::vector<int64_t>>, int64_t,
                         decltype(Message::kind), std::optional<Reduction>,
                         const void *, const void *, const Term *, const Term *,
                         std::map<int64_t, const Term *>>;
  std::map<Key, const Term *> firsts;
  TracedMembers tracedMembers(traces);
  EqualResults equal;
  for (const auto &[result, given] : collectives) {
    const Message &message = *given.message;
    const Group &group = message.group->layout;
    if (!given.isKnown ||
        given.byPosition.size() !=
            tracedMembers.count(message.group, group.leader(given.rank)))
      continue;
    std::map<int64_t, const Term *> operands = given.byPosition;
    if (auto root = operands.find(
            message.peer ? message.peer->asInteger().value_or(-1) : -1);
        root != operands.end())
      operands = {*root};
    Key key{describeInstances(group),
            group.size(given.rank),
            message.kind,
            message.reduction,
            message.variant.getAsOpaquePointer(),
            message.type.getAsOpaquePointer(),
            message.peer,
            guards == Guards::Compared ? given.guard : nullptr,
            std::move(operands)};
    if (auto [first, isNew] = firsts.try_emplace(key, result); !isNew)
      equal[result] = first->second;
  }
  return equal;
}

bool follows(const EqualResults &assumed, const EqualResults &found) {
  return llvm::all_of(assumed, [&](const auto &pair) {
    return found.lookup_or(pair.first, pair.first) ==
           found.lookup_or(pair.second, pair.second);
  });
}

} // namespace dtopt
