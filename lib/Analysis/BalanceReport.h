// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The part of the plan report that shows how evenly the ranks are loaded.

#ifndef DTOPT_LIB_ANALYSIS_BALANCEREPORT_H
#define DTOPT_LIB_ANALYSIS_BALANCEREPORT_H

#include "dtopt/Analysis/Plan.h"
#include "llvm/Support/JSON.h"

namespace dtopt {

/// Writes the plan report's keys `memory`, `balance` and `cost_model`.
void writeBalance(const ModuleInfo &moduleInfo, const Plan &plan,
                  llvm::json::OStream &out);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_BALANCEREPORT_H
