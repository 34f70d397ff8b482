/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* Saves and loads a job's parameters and optimizer state. In libdtopt_runtime;
 * docs/checkpoints.md is the guide. */

#ifndef DTOPT_C_CHECKPOINT_H
#define DTOPT_C_CHECKPOINT_H

#include "dtopt-c/Runtime.h"

/* A host's own text in UTF-8, such as its learning rates. */
typedef struct {
  const char *key, *text;
} dtopt_note;

/* All ranks call these two together, with one path on a file system that they
 * all see, and all get the same error. They wait for the device.
 *
 * The file gets the notes of all ranks; of equal keys, the lowest rank's. It
 * replaces an earlier one only once it is whole and on disk. */
DTOPT_API dtopt_error dtopt_job_save(dtopt_job *job, const char *path,
                                     const dtopt_note *notes,
                                     size_t note_count);
/* A file that is damaged or does not match the job changes nothing. */
DTOPT_API dtopt_error dtopt_job_load(dtopt_job *job, const char *path);

/* Needs no job. `*text` is null if there is no such note, and lasts until the
 * thread's next call. */
DTOPT_API dtopt_error dtopt_checkpoint_note(const char *path, const char *key,
                                            const char **text);
/* All of a file's notes in one reading. They too last until the next call. */
DTOPT_API dtopt_error dtopt_checkpoint_notes(const char *path,
                                             const dtopt_note **notes,
                                             size_t *count);

#endif /* DTOPT_C_CHECKPOINT_H */
