#include "Backend.h"

#include "Error.h"

#include <algorithm>

namespace dtopt::runtime {

Backend::Backend(const dtopt_device &device,
                 const dtopt_communicator &communicator)
    : device(device), communicator(communicator) {
  if (device.struct_size < sizeof(dtopt_device) ||
      communicator.struct_size < sizeof(dtopt_communicator))
    fail("set struct_size of the device and of the communicator");
}

DeviceMemory Backend::allocate(int64_t bytes) const {
  size_t size = std::max<int64_t>(bytes, 1);
  void *memory = nullptr;
  check(device.allocate(device.self, size, &memory));
  return {memory, [&owner = device, size](void *allocated) {
            owner.release(owner.self, allocated, size);
          }};
}

void Backend::zero(void *memory, int64_t bytes) const {
  check(device.zero(device.self, memory, bytes));
}

void Backend::launch(int64_t kernel,
                     const dtopt_kernel_arguments &arguments) const {
  check(device.launch(device.self, functions.at(kernel), &arguments));
}

void Backend::run(const dtopt_transfer &transfer) const {
  void *request = nullptr;
  check(communicator.start(communicator.self, &transfer, 1, &request));
  check(communicator.wait(communicator.self, request));
}

void Backend::sumInPlace(void *group, void *buffer, dtopt_dtype type,
                         int64_t count) const {
  run({.kind = DTOPT_ALL_REDUCE,
       .group = group,
       .type = type,
       .reduction = DTOPT_SUM,
       .count = count,
       .input = buffer,
       .output = buffer});
}

} // namespace dtopt::runtime
