// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The core's access to a device and a communicator.

#ifndef DTOPT_LIB_RUNTIME_CORE_BACKEND_H
#define DTOPT_LIB_RUNTIME_CORE_BACKEND_H

#include "Memory.h"
#include "Network.h"
#include "Profile.h"

#include <array>

namespace dtopt::runtime {

/// What all parts of a job share: its device, communicator and memory, and the
/// code that its module defines.
struct Backend {
  Backend(const dtopt_device &device, const dtopt_communicator &communicator);

  void loadKernels(const char *image, const char *names);
  void launch(int64_t kernel, std::array<int64_t, 3> grid, const void *words,
              size_t wordCount) const;
  /// In place, on the host. Every target has a minimum of i32.
  void allReduceMin(void *group, std::vector<int32_t> &words);

  const dtopt_device &device;
  const dtopt_communicator &communicator;
  Memory memory;
  Network network;
  Profile profile;
  std::vector<dtopt_function> functions;

private:
  /// Empty if the kernels are among `functions`.
  std::vector<void *> loadedKernels;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BACKEND_H
