// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Where the host keeps the parameters and gradients that are in no bucket.

#ifndef DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H
#define DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H

#include "Memory.h"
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

/// The host's addresses in program memory, where the kernels' parts find them.
class AddressTable {
public:
  AddressTable() = default;
  AddressTable(const Memory &memory, size_t params);

  /// Null in an empty table.
  const dtopt_addresses *of(int64_t param) const;
  /// Pending work keeps the old addresses.
  void write(const Memory &memory, std::span<const dtopt_param> params);

private:
  std::vector<dtopt_addresses> addresses;
  Buffer copy;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_HOSTSTORAGE_H
