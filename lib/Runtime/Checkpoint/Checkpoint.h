// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The collective save and load of a job's parameters and optimizer state.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H

#include "Peers.h"
#include "dtopt-c/Checkpoint.h"

namespace dtopt::runtime::checkpoint {

// After a Refusal from these, the job is as it was.
void save(Job &job, const Peers &peers, const std::string &path,
          std::span<const dtopt_note> notes);
void load(Job &job, const Peers &peers, const std::string &path);

} // namespace dtopt::runtime::checkpoint

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_CHECKPOINT_H
