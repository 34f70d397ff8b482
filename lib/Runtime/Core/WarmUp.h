// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Runs each transfer once while a job is created. NCCL connects at first use: a
// pair of ranks for messages, and a group for the algorithm that a collective's
// size and type call for. That holds up the host, must not happen in a capture,
// and fails if partners batch in different ways.

#ifndef DTOPT_LIB_RUNTIME_CORE_WARMUP_H
#define DTOPT_LIB_RUNTIME_CORE_WARMUP_H

#include "Groups.h"

namespace dtopt::runtime {

/// Makes each transfer that the programs may make in a group, on `spare`
/// memory, which a fault leaves to the job. All members call this together.
void warmUpTransfers(Backend &backend, const Manifest &manifest,
                     const dtopt_group_record &record, const Instance &group,
                     Buffer &spare);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_WARMUP_H
