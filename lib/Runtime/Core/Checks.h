// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Compares among the ranks what the compiler has taken on trust.

#ifndef DTOPT_LIB_RUNTIME_CORE_CHECKS_H
#define DTOPT_LIB_RUNTIME_CORE_CHECKS_H

#include "Entries.h"
#include "Storage.h"

namespace dtopt::runtime {

/// Fails unless all ranks have the same module and the same setting of the
/// checks.
void checkSameJob(Backend &backend, const Manifest &manifest);

/// Fails unless a uniform argument has one value on all ranks that take it.
void checkUniformArguments(Backend &backend, const Manifest &manifest,
                           const Entries::Entry &entry,
                           const void *const *arguments);

/// Fails unless the replicas which run the program have the same parameters,
/// and the same settings and reduced gradients for them.
void checkReplicas(Backend &backend, const Manifest &manifest,
                   const Entries::Entry &entry, const Groups &groups,
                   Storage &storage);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_CHECKS_H
