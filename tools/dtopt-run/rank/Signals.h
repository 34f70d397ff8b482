// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// How a rank ends when it is told to, or when MPI hangs.

#ifndef DTOPT_TOOLS_RUN_RANK_SIGNALS_H
#define DTOPT_TOOLS_RUN_RANK_SIGNALS_H

#include "dtopt-c/Watch.h"

namespace dtopt {

/// Has SIGINT and SIGTERM end the watchdog's waits, so that the rank can say
/// where it was and who is missing. With null, they end the process again.
void interruptOnSignals(dtopt_watch *watch);
bool wasInterrupted();

/// Ends the process with a message, unless this is destroyed in time. It is for
/// the calls of MPI that have no form with a limit.
class Deadline {
public:
  Deadline(double seconds, const char *message);
  Deadline(const Deadline &) = delete;
  Deadline &operator=(const Deadline &) = delete;
  ~Deadline();
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_SIGNALS_H
