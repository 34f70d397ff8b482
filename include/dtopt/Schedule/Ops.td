// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The TableGen root for the dtsched dialect's ops.

#ifndef DTOPT_SCHEDULE_OPS_TD
#define DTOPT_SCHEDULE_OPS_TD

include "dtopt/Schedule/Dialect.td"
include "dtopt/Schedule/Interfaces.td"

include "dtopt/Schedule/BucketOps.td"
include "dtopt/Schedule/CollectiveOps.td"
include "dtopt/Schedule/ComputeOps.td"
include "dtopt/Schedule/KernelOps.td"

#endif // DTOPT_SCHEDULE_OPS_TD
