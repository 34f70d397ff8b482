/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* A watch is a watchdog: it ends waits that last too long, finds out who is
 * missing, and tells all ranks of a fault. Each communicator has one. In
 * libdtopt_runtime; docs/faults.md is the guide. */

#ifndef DTOPT_C_WATCH_H
#define DTOPT_C_WATCH_H

#include "dtopt-c/Backend.h"

/* For hosts. */

/* How long one wait may last; INFINITY for no limit. It starts as the variable
 * DTOPT_TIME_LIMIT, or 600. */
DTOPT_API dtopt_error dtopt_watch_set_limit(dtopt_watch *watch, double seconds);
DTOPT_API double dtopt_watch_limit(const dtopt_watch *watch);
/* Ends the present or the next wait. A signal handler may call it. */
DTOPT_API void dtopt_watch_interrupt(dtopt_watch *watch);
/* Names what the host is about to do with the communicator itself. */
DTOPT_API void dtopt_watch_name(dtopt_watch *watch, const char *operation);
/* Makes all ranks fail with this reason, unless they have one. It gives the
 * message of the first fault. */
DTOPT_API dtopt_error dtopt_watch_fail(dtopt_watch *watch, const char *reason);

/* For communicators. */

/* The control channel: short messages to any rank, apart from all other
 * communication. Neither function waits, and the messages from one rank to
 * another keep their order. */
typedef struct {
  size_t struct_size;
  void *self;
  dtopt_error (*send)(void *self, int64_t rank, const void *bytes, size_t size);
  /* The size is 0 if there is none. The bytes last until the next call. */
  dtopt_error (*receive)(void *self, const void **bytes, size_t *size);
  /* Whether a thread of dtopt's may call these while the host's threads run. */
  int allows_any_thread;
} dtopt_mail;

/* Without `mail`, which is copied, it only enforces the time limit. */
DTOPT_API dtopt_error dtopt_watch_create(int64_t rank, int64_t world_size,
                                         const dtopt_mail *mail,
                                         dtopt_watch **watch);
DTOPT_API void dtopt_watch_destroy(dtopt_watch *watch);
/* The text of the last dtopt_watch_name. It lasts until the next. */
DTOPT_API const char *dtopt_watch_operation(const dtopt_watch *watch);
/* How many faults the ranks have recovered from. With it, a communicator can
 * tell its messages from those that a fault has left. */
DTOPT_API int64_t dtopt_watch_faults(const dtopt_watch *watch);

typedef struct {
  /* Null for that of the last dtopt_watch_name. */
  const char *operation;
  double seconds_waited;
  /* Set if the operation is known to have failed. */
  dtopt_error fault;
  /* Set on a thread that the host knows nothing of. */
  int is_in_background;
} dtopt_wait;

/* Whoever waits calls this every few milliseconds, and gives up on an error. */
DTOPT_API dtopt_error dtopt_watch_poll(dtopt_watch *watch,
                                       const dtopt_wait *wait);

#endif /* DTOPT_C_WATCH_H */
