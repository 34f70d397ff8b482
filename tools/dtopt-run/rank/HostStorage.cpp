// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Stands in for a framework that owns parameters and gradients.

#include "HostStorage.h"

#include "World.h"

namespace dtopt {

HostStorage::HostStorage(const dtopt_device &device, dtopt_job *job)
    : device(device) {
  std::vector<void *> data, gradients;
  for (const dtopt_param *param : paramsOf(job)) {
    bool isOwn = param->has_host_gradient != 0 && param->instance >= 0;
    data.push_back(isOwn && param->is_hosted != 0
                       ? allocate(TensorView::of(*param), false)
                       : nullptr);
    gradients.push_back(isOwn && param->rule
                            ? allocate(TensorView::gradientOf(*param), true)
                            : nullptr);
  }
  if (!blocks.empty())
    require(dtopt_job_set_storage(job, data.data(), gradients.data()));
}

HostStorage::~HostStorage() {
  for (const Block &block : blocks)
    device.release(device.self, block.memory, block.bytes);
}

void *HostStorage::allocate(TensorView tensor, bool isGradient) {
  Block block{
      nullptr,
      std::max<size_t>(tensor.type.elements * sizeOf(tensor.type.type), 1),
      isGradient};
  require(device.allocate(device.self, block.bytes, &block.memory));
  return blocks.emplace_back(block).memory;
}

void HostStorage::zeroGradients() const {
  for (const Block &block : blocks)
    if (block.isGradient)
      require(device.zero(device.self, block.memory, block.bytes));
}

size_t HostStorage::bytes() const {
  size_t all = 0;
  for (const Block &block : blocks)
    all += block.bytes;
  return all;
}

} // namespace dtopt
