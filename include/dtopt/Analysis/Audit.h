// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Proves that a fused module does what its declarations and written ops say.
// docs/audit.md lists what is proved and what is taken on trust.

#ifndef DTOPT_ANALYSIS_AUDIT_H
#define DTOPT_ANALYSIS_AUDIT_H

#include "llvm/Support/LogicalResult.h"

namespace dtopt {

class ModuleInfo;

/// Reports the first fault, and changes nothing.
llvm::LogicalResult auditPlan(const ModuleInfo &moduleInfo);

} // namespace dtopt

#endif // DTOPT_ANALYSIS_AUDIT_H
