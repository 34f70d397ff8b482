// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The native half of a Python job's control channel.

#ifndef DTOPT_PYTHON_BINDINGS_CONTROLCHANNEL_H
#define DTOPT_PYTHON_BINDINGS_CONTROLCHANNEL_H

#include "Waiting.h"

#include <nanobind/nanobind.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

namespace dtopt::python {

/// A job's watchdog, and the queues of its control messages. A Python thread,
/// the relay, moves them through a store.
class ControlChannel {
public:
  using Outgoing = std::vector<std::pair<int64_t, std::string>>;

  ControlChannel(int64_t rank, int64_t worldSize, bool hasRelay);

  dtopt_watch *getWatch() const { return watch.get(); }

  // For the relay.
  /// Waits up to `seconds` for messages. None once it is closed and has no
  /// more.
  std::optional<Outgoing> takeOutgoing(double seconds);
  void deliver(std::string message);
  /// Whether the job has polled for messages since the last call, or is
  /// blocked.
  bool isInUse();
  /// Polls the watchdog for a job that is blocked in its communicator.
  void pollIfBlocked();
  void close(const std::string &reason);

  /// How many calls of the communicator are under way.
  std::atomic<int> blockers = 0;

private:
  dtopt_mail describe();

  std::mutex mutex;
  std::condition_variable changed;
  Outgoing outgoing;
  std::deque<std::string> incoming;
  std::string received, whyClosed;
  bool isClosed = false, wasPolled = false;
  const dtopt_mail mail = describe();
  runtime::OwnedWatch watch;
};

void bindControlChannel(nanobind::module_ &module);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_CONTROLCHANNEL_H
