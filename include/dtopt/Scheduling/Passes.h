// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Declares the scheduling passes, and the order in which they run.

#ifndef DTOPT_SCHEDULING_PASSES_H
#define DTOPT_SCHEDULING_PASSES_H

#include "mlir/Pass/Pass.h"

namespace dtopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dtopt/Scheduling/Passes.h.inc"

/// Adds the passes that take a planned module to a scheduled one. Each is
/// idempotent.
void populateScheduling(mlir::OpPassManager &passes);

} // namespace dtopt

#endif // DTOPT_SCHEDULING_PASSES_H
