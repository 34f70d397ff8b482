// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Validates the host's addresses, and points the kernels' parts at them.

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

void followStorage(std::span<dtopt_part> parts,
                   std::span<const dtopt_param> params) {
  for (dtopt_part &part : parts) {
    const dtopt_param &param = params[part.param];
    auto point = [&](void *&address, void *start, dtopt_dtype type) {
      address =
          start ? elementAt(start, type, part.bucket_offset - part.param_offset)
                : nullptr;
    };
    point(part.data, param.data, param.tensor.type);
    point(part.gradient, param.gradient, param.gradient_type);
  }
}

} // namespace dtopt::runtime
