// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Futures that pass from one round of a loop to the next.
//
// One round stands for all if no batch is in flight when it starts or ends. So
// the trace gets waits that the program does not have. If it finishes with
// those, the program finishes without them.

#include "Tracer.h"

using namespace mlir;

namespace dtopt {

static size_t startOf(const Term *future) {
  return static_cast<size_t>(future->numbers[0]);
}

const Term *Tracer::makeFuture(size_t start) {
  int64_t name = state.pending[start] = futureNames++;
  return terms.make({.kind = Term::Kind::Future,
                     .numbers = {static_cast<int64_t>(start), name}});
}

bool Tracer::isPending(const Term *future) const {
  if (future->kind != Term::Kind::Future)
    return false;
  auto found = state.pending.find(startOf(future));
  return found != state.pending.end() && found->second == future->numbers[1];
}

void Tracer::assumeWait(Operation *loop, const Term *future) {
  trace.actions.push_back({.kind = Action::Kind::Wait,
                           .op = loop,
                           .guard = guard,
                           .target = startOf(future),
                           .isAssumed = true});
}

/// A round must leave a batch in flight wherever it found one, and no others.
/// Sets `replaced` for each carried future that a round does not just pass on.
Tracer::Results Tracer::runRoundWithFutures(Operation *loop, Terms carried,
                                            Round round,
                                            llvm::SmallBitVector &replaced) {
  const Terms given = carried;
  const Pending before = state.pending;
  // Under a new name, a future stands for any round's, and its old name for one
  // that has been given to the loop.
  SmallVector<size_t> slots;
  for (auto [slot, future] : llvm::enumerate(carried))
    if (isPending(future)) {
      slots.push_back(slot);
      future = makeFuture(startOf(future));
    }
  Pending untouched = state.pending;
  size_t firstAction = trace.actions.size();
  Results next = round(carried);
  if (failed(next))
    return next;

  auto unproven = [&] {
    return stop({DiagId::Unproven, loop->getLoc(),
                 "the rounds of this loop, whose length is not a constant, do "
                 "not all find the same futures in flight; pass one on for "
                 "each that a round is given"});
  };
  for (size_t slot : slots) {
    const Term *passed = std::exchange((*next)[slot], given[slot]);
    if (!isPending(passed) || (startOf(passed) < firstAction &&
                               llvm::none_of(slots, [&](size_t other) {
                                 return startOf(carried[other]) ==
                                        startOf(passed);
                               })))
      return unproven();
    state.pending.erase(startOf(passed));
    untouched.erase(startOf(carried[slot]));
    replaced[slot] = passed != carried[slot];
    if (replaced[slot] && startOf(passed) >= firstAction)
      assumeWait(loop, passed);
  }
  for (auto [start, name] : state.pending)
    if (!untouched.contains(start) &&
        llvm::none_of(subterms(*next), [&](const Term *passed) {
          return passed->kind == Term::Kind::Future &&
                 passed->numbers[1] == name;
        }))
      return stop({DiagId::Unwaited, trace.actions[start].op->getLoc(),
                   "a round of the loop ends without waiting for this batch or "
                   "passing its future on"});
  if (state.pending != untouched)
    return unproven();
  state.pending = before;
  return next;
}

} // namespace dtopt
