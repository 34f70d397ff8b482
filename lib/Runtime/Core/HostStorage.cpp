// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Validates the host's addresses, and passes them on to the kernels.

#include "HostStorage.h"

#include "Error.h"
#include "dtopt/Support/Elements.h"

namespace dtopt::runtime {

static bool needsAddress(const dtopt_param &param) {
  return param.has_host_gradient != 0 && param.instance >= 0 &&
         param.tensor.elements > 0;
}

void checkAddresses(std::span<const dtopt_param> params, void *const *data,
                    void *const *gradients) {
  if (!data)
    fail("dtopt_job_set_storage was given a null pointer");
  for (size_t index = 0; index < params.size(); ++index) {
    const dtopt_param &param = params[index];
    auto check = [&](void *address, dtopt_dtype type, const char *what) {
      if (!address || reinterpret_cast<uintptr_t>(address) % sizeOf(type) != 0)
        fail("the address of ", what, param.name,
             " is null, or not aligned to its element's size");
    };
    if (!needsAddress(param))
      continue;
    if (param.is_hosted != 0)
      check(data[index], param.tensor.type, "@");
    if (gradients && param.rule)
      check(gradients[index], param.gradient_type, "the gradient of @");
  }
}

void expectStorage(const dtopt_param &param) {
  if (needsAddress(param) && !param.data)
    fail("@", param.name,
         " is in the host's storage; give its address to "
         "dtopt_job_set_storage first");
}

void expectGradientStorage(const dtopt_param &param) {
  if (needsAddress(param) && !param.gradient)
    fail("the gradient of @", param.name,
         " is in the host's storage; give its address to "
         "dtopt_job_set_storage first");
}

AddressTable::AddressTable(const Memory &memory, size_t params)
    : addresses(params), copy(memory.copyForProgram(addresses)) {}

const dtopt_addresses *AddressTable::of(int64_t param) const {
  return copy ? static_cast<const dtopt_addresses *>(copy.get()) + param
              : nullptr;
}

void AddressTable::write(const Memory &memory,
                         std::span<const dtopt_param> params) {
  for (size_t index = 0; index < addresses.size(); ++index)
    addresses[index] = {params[index].data, params[index].gradient};
  // Even if nothing has moved, since a CUDA graph's replay writes its own.
  memory.writeForProgram(copy.get(), addresses.data(),
                         std::ssize(std::as_bytes(std::span(addresses))));
}

} // namespace dtopt::runtime
