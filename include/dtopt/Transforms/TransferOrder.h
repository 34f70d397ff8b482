// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The work of dtopt-order-transfers, for passes that need it done.

#ifndef DTOPT_TRANSFORMS_TRANSFERORDER_H
#define DTOPT_TRANSFORMS_TRANSFERORDER_H

#include "dtopt/Analysis/Target.h"

namespace dtopt {

class ModuleInfo;

/// Does nothing on a CPU, or if the module has been ordered.
void orderTransfers(const ModuleInfo &moduleInfo, const Target &target);

} // namespace dtopt

#endif // DTOPT_TRANSFORMS_TRANSFERORDER_H
