// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The functions of dtopt-c/Watch.h.

#include "Watch.h"

#include "Error.h"

using namespace dtopt::runtime;

dtopt_error dtopt_watch_create(int64_t rank, int64_t world_size,
                               const dtopt_mail *mail, dtopt_watch **watch) {
  return guarded([&] {
    if (mail && (mail->struct_size != sizeof(dtopt_mail) || !mail->send ||
                 !mail->receive))
      fail("set struct_size, send and receive in the dtopt_mail");
    *watch = new dtopt_watch(rank, world_size, mail);
  });
}

void dtopt_watch_destroy(dtopt_watch *watch) { delete watch; }

dtopt_error dtopt_watch_set_limit(dtopt_watch *watch, double seconds) {
  if (!watch)
    return "this communicator has no watch";
  return guarded([&] { watch->setLimit(seconds); });
}

double dtopt_watch_limit(const dtopt_watch *watch) { return watch->getLimit(); }

void dtopt_watch_interrupt(dtopt_watch *watch) { watch->interrupt(); }

void dtopt_watch_name(dtopt_watch *watch, const char *operation) {
  guarded([&] { watch->name(operation); });
}

const char *dtopt_watch_operation(const dtopt_watch *watch) {
  return watch->getOperation().c_str();
}

int64_t dtopt_watch_faults(const dtopt_watch *watch) {
  return watch->countFaults();
}

dtopt_error dtopt_watch_fail(dtopt_watch *watch, const char *reason) {
  return guarded([&] {
    watch->failAlone(reason && *reason != '\0' ? reason : "the host gave up");
  });
}

dtopt_error dtopt_watch_poll(dtopt_watch *watch, const dtopt_wait *wait) {
  return guarded([&] { watch->poll(*wait); });
}
