// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The device of a job that runs inside Python.

#ifndef DTOPT_PYTHON_BINDINGS_DEVICE_H
#define DTOPT_PYTHON_BINDINGS_DEVICE_H

#include "Buffer.h"

#include <memory>

namespace dtopt::python {

/// The CPU or a GPU, on the host's stream and memory if it gives them.
class Device {
public:
  /// `allocator` is None, or takes a number of bytes and gives a zeroed i8
  /// tensor of them. `gemm` is None, or runs a CPU's bf16 GEMMs.
  Device(const std::string &target, int ordinal, uintptr_t stream,
         nb::object allocator, nb::object gemm);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;

  /// A buffer on the device, or else on the host.
  Buffer allocate(const dtopt_tensor_type &tensor, bool isOnDevice,
                  nb::handle job) const;

  Place place;
  dtopt_device table;

private:
  static dtopt_error runGemm(void *self, const dtopt_product *product);

  std::shared_ptr<dtopt_device> gpu;
  nb::object allocator, gemm;
};

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_DEVICE_H
