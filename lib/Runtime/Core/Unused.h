// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the parameters that have no gradient on any rank, for a step to skip.

#ifndef DTOPT_LIB_RUNTIME_CORE_UNUSED_H
#define DTOPT_LIB_RUNTIME_CORE_UNUSED_H

#include "Bucket.h"

namespace dtopt::runtime {

/// All ranks call this together, with the trained buckets that they hold. A
/// parameter's flag stays set only if all its replicas and slices have set it.
void agreeOnUnused(Backend &backend, const std::vector<Bucket *> &buckets,
                   uint8_t *flags);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_UNUSED_H
