// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Loads and launches a module's kernels through the device's table.

#include "Backend.h"

#include "Error.h"

#include <cstring>

namespace dtopt::runtime {

Backend::Backend(const dtopt_device &device,
                 const dtopt_communicator &communicator)
    : device(device), communicator(communicator), memory(device),
      network(device, communicator), profile(device) {}

void Backend::loadKernels(const char *image, const char *names) {
  if (!device.load_kernels)
    fail("the module has PTX kernels, and the device has no load_kernels");
  std::vector<const char *> list;
  for (; *names != '\0'; names += std::strlen(names) + 1)
    list.push_back(names);
  loadedKernels.resize(list.size());
  check(device.load_kernels(device.self, image, list.data(), list.size(),
                            loadedKernels.data()));
}

void Backend::launch(int64_t kernel, std::array<int64_t, 3> grid,
                     const void *words, size_t wordCount) const {
  dtopt_launch launch{.kernel =
                          loadedKernels.empty()
                              ? reinterpret_cast<void *>(functions.at(kernel))
                              : loadedKernels.at(kernel),
                      .words = words,
                      .word_count = wordCount};
  std::ranges::copy(grid, launch.grid);
  check(device.launch(device.self, &launch));
}

void Backend::allReduceMin(void *group, std::vector<int32_t> &words) {
  int64_t bytes = std::ssize(words) * int64_t{sizeof(int32_t)};
  Buffer buffer = memory.lease(bytes);
  memory.copyFromHost(buffer.get(), words.data(), bytes);
  network.run({.kind = DTOPT_ALL_REDUCE,
               .group = group,
               .type = DTOPT_I32,
               .reduction = DTOPT_MIN,
               .count = std::ssize(words),
               .input = buffer.get(),
               .output = buffer.get()});
  memory.copyToHost(words.data(), buffer.get(), bytes);
}

} // namespace dtopt::runtime
