// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Signal handlers, with an alarm that ends a rank which does not stop.

#include "Signals.h"

#include <atomic>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

namespace dtopt {

/// A rank that computes reaches no wait.
constexpr unsigned kSecondsToStop = 3;

static std::atomic<dtopt_watch *> interrupted;
static std::atomic<bool> hasSignal;
static std::atomic<const char *> expiryMessage;

static void expire(int) {
  const char *message = expiryMessage;
  [[maybe_unused]] ssize_t written =
      write(STDERR_FILENO, message, std::strlen(message));
  _exit(EXIT_FAILURE);
}

static void expireIn(unsigned seconds, const char *message) {
  expiryMessage = message;
  std::signal(SIGALRM, expire);
  alarm(seconds);
}

static void interrupt(int) {
  if (dtopt_watch *watch = interrupted; watch && !hasSignal.exchange(true)) {
    dtopt_watch_interrupt(watch);
    expireIn(kSecondsToStop,
             "dtopt-run: error: [interrupted] a rank was told to stop\n");
  }
}

void interruptOnSignals(dtopt_watch *watch) {
  interrupted = watch;
  for (int signal : {SIGINT, SIGTERM})
    std::signal(signal, watch ? interrupt : SIG_DFL);
}

bool wasInterrupted() { return hasSignal; }

Deadline::Deadline(double seconds, const char *message) {
  if (seconds < INT_MAX)
    expireIn(static_cast<unsigned>(std::ceil(seconds)), message);
}

Deadline::~Deadline() { alarm(0); }

} // namespace dtopt
