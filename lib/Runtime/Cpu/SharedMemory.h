// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The CPU device's functions for memory that other processes can map.

#ifndef DTOPT_LIB_RUNTIME_CPU_SHAREDMEMORY_H
#define DTOPT_LIB_RUNTIME_CPU_SHAREDMEMORY_H

#include "dtopt-c/Backend.h"

namespace dtopt::runtime {

dtopt_error allocateShared(void *self, size_t bytes, void **memory,
                           dtopt_memory_key *key);
dtopt_error mapShared(void *self, const dtopt_memory_key *key, size_t bytes,
                      void **memory);
void releaseShared(void *self, void *memory, size_t bytes);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_SHAREDMEMORY_H
