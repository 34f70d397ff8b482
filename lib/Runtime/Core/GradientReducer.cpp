// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Counts each bucket's final gradients, and starts the buckets in order.

#include "GradientReducer.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

void GradientReducer::add(Bucket &bucket) {
  for (const Slot &slot : bucket.ownership.slots)
    marks[slot.index] = {queue.size(), false};
  queue.push_back({&bucket, bucket.ownership.slots.size()});
}

void GradientReducer::reorder(const int64_t *times) {
  if (hasMarks)
    fail("the order cannot change while gradients are final");
  std::map<std::pair<int64_t, int64_t>, Bucket *> byTime;
  for (const Waiting &waiting : std::exchange(queue, {})) {
    int64_t latest = INT64_MIN;
    for (const Slot &slot : waiting.bucket->ownership.slots)
      latest = std::max(latest, times[slot.index]);
    byTime[{latest, waiting.bucket->index}] = waiting.bucket;
  }
  for (auto [time, bucket] : byTime)
    add(*bucket);
}

void GradientReducer::markFinal(int64_t param) {
  hasMarks = true;
  Mark &mark = marks.at(param);
  if (!std::exchange(mark.isFinal, true))
    --queue[mark.place].pending;
  for (; started < queue.size() && queue[started].pending == 0; ++started)
    queue[started].bucket->startReduction();
}

void GradientReducer::markAllFinal() {
  for (auto [param, mark] : marks)
    markFinal(param);
}

void GradientReducer::reset() {
  if (!std::exchange(hasMarks, false))
    return;
  started = 0;
  for (const Waiting &waiting : std::exchange(queue, {}))
    add(*waiting.bucket);
}

} // namespace dtopt::runtime
