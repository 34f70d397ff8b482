// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Decides whether a checkpoint fits a job.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_MATCH_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_MATCH_H

#include "Format.h"

namespace dtopt::runtime::checkpoint {

/// Fails, naming a parameter, unless a job can take a file's tensors. `wanted`
/// describes the job. Only a master copy, or all that a trained parameter has
/// beyond its value, may be in one and not in the other.
void checkMatch(const Header &stored, const Header &wanted);

} // namespace dtopt::runtime::checkpoint

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_MATCH_H
