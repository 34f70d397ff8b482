// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_device of an XPU, whose functions forward to an Xpu.

#include "dtopt-c/Xpu.h"

#include "Waiting.h"
#include "Xpu.h"

namespace dtopt::runtime::xpu {
namespace {

Xpu &deviceOf(void *self) { return *static_cast<Xpu *>(self); }

template <auto Method, typename... Parameters>
dtopt_error forward(void *self, Parameters... arguments) {
  return guarded([&] { (deviceOf(self).*Method)(arguments...); });
}

dtopt_error allocate(void *self, size_t bytes, void **memory) {
  return guarded([&] {
    *memory = deviceOf(self).allocate(bytes);
    deviceOf(self).zero(*memory, bytes);
  });
}

void release(void *self, void *memory, size_t) {
  forward<&Xpu::release>(self, memory);
}

dtopt_error launch(void *self, const dtopt_launch *launch) {
  return forward<&Xpu::launch>(self, *launch);
}

dtopt_error gemm(void *self, const dtopt_product *product) {
  return forward<&Xpu::gemm>(self, *product);
}

} // namespace
} // namespace dtopt::runtime::xpu

using namespace dtopt::runtime;
using xpu::Xpu;

dtopt_error dtopt_xpu_create(void *stream, dtopt_device **device) {
  return guarded([&] {
    auto *self = new Xpu(static_cast<XPUStream>(stream));
    self->table = {.struct_size = sizeof(dtopt_device),
                   .self = self,
                   .kind = DTOPT_DEVICE_XPU,
                   .select = xpu::forward<&Xpu::select>,
                   .allocate = xpu::allocate,
                   .release = xpu::release,
                   .zero = xpu::forward<&Xpu::zero>,
                   .copy = xpu::forward<&Xpu::copy>,
                   .copy_to_host = xpu::forward<&Xpu::copyToHost>,
                   .copy_from_host = xpu::forward<&Xpu::copyFromHost>,
                   .launch = xpu::launch,
                   .multiply = xpu::gemm,
                   .synchronize = xpu::forward<&Xpu::synchronize>};
    *device = &self->table;
  });
}

void dtopt_xpu_destroy(dtopt_device *device) {
  if (device && xpu::deviceOf(device->self).isStuck)
    leakOnPurpose(device->self);
  else if (device)
    delete &xpu::deviceOf(device->self);
}
