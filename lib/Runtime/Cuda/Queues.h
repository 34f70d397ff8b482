// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Overlaps communication with compute on a GPU.

#ifndef DTOPT_LIB_RUNTIME_CUDA_QUEUES_H
#define DTOPT_LIB_RUNTIME_CUDA_QUEUES_H

#include "Libraries.h"

#include <map>
#include <vector>

namespace dtopt::runtime::cuda {

/// The streams on which communication runs beside the computing, and the events
/// that tie them to it. The host never waits for them.
class Queues {
public:
  /// The stream of the fork that is open, or null.
  Handle current() const { return open; }
  void fork(Handle from, int64_t number);
  /// Gives an event at the end of the fork's work.
  Handle leave();
  void join(Handle stream, Handle event);
  /// It needs the context.
  void destroy();

private:
  Handle recordOn(Handle stream);

  std::map<int64_t, Handle> streams;
  std::vector<Handle> allEvents, unusedEvents;
  Handle open = nullptr;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_QUEUES_H
