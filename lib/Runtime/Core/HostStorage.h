// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Where the host keeps the parameters and gradients that are in no bucket.

#ifndef DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H
#define DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H

#include "dtopt-c/Module.h"
#include "dtopt-c/Runtime.h"

#include <span>

namespace dtopt::runtime {

/// Fails unless there is an aligned address for each tensor that needs one.
void checkAddresses(std::span<const dtopt_param> params, void *const *data,
                    void *const *gradients);

/// Fails if the host has yet to say where this rank's elements lie.
void expectStorage(const dtopt_param &param);
void expectGradientStorage(const dtopt_param &param);

/// Points each part at its parameter's storage.
void followStorage(std::span<dtopt_part> parts,
                   std::span<const dtopt_param> params);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H
