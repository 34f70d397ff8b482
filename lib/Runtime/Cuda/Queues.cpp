// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Forks and joins high-priority streams, with a pool of events.

#include "Queues.h"

#include <utility>

namespace dtopt::runtime::cuda {

Handle Queues::recordOn(Handle stream) {
  if (unusedEvents.empty()) {
    Handle made = nullptr;
    driver().cuEventCreate(&made, CU_EVENT_DISABLE_TIMING);
    unusedEvents.push_back(allEvents.emplace_back(made));
  }
  Handle event = unusedEvents.back();
  driver().cuEventRecord(event, stream);
  unusedEvents.pop_back();
  return event;
}

void Queues::fork(Handle from, int64_t number) {
  Handle &stream = streams[number];
  if (!stream) {
    // Otherwise a long update would keep the other ranks waiting.
    int lowest = 0, highest = 0;
    driver().cuCtxGetStreamPriorityRange(&lowest, &highest);
    driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING,
                                        highest);
  }
  join(stream, recordOn(from));
  open = stream;
}

Handle Queues::leave() { return recordOn(std::exchange(open, nullptr)); }

/// An event can be used again as soon as the wait for it has been issued.
void Queues::join(Handle stream, Handle event) {
  driver().cuStreamWaitEvent(stream, unusedEvents.emplace_back(event), 0);
}

void Queues::destroy() {
  for (Handle event : allEvents)
    driver().cuEventDestroy_v2(event);
  for (auto [number, stream] : streams)
    if (stream)
      driver().cuStreamDestroy_v2(stream);
}

} // namespace dtopt::runtime::cuda
