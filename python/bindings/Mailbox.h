#ifndef DTOPT_PYTHON_BINDINGS_MAILBOX_H
#define DTOPT_PYTHON_BINDINGS_MAILBOX_H

#include "Waiting.h"

#include <nanobind/nanobind.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

namespace dtopt::python {

/// A job's watch, and the letters that a Python thread carries for it.
class Mailbox {
public:
  using Outgoing = std::vector<std::pair<int64_t, std::string>>;

  Mailbox(int64_t rank, int64_t worldSize, bool hasCarrier);

  dtopt_watch *getWatch() const { return watch.get(); }

  // For the carrier.
  /// Waits so long for letters. None once it is closed and has no more.
  std::optional<Outgoing> take(double seconds);
  void deliver(std::string letter);
  /// Whether the job has looked for letters since the last time, or is blocked.
  bool isInUse();
  /// Answers for a job that is blocked in its communicator.
  void attend();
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
  bool isClosed = false, wasAsked = false;
  const dtopt_mail mail = describe();
  runtime::OwnedWatch watch;
};

void bindMailbox(nanobind::module_ &module);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_MAILBOX_H
