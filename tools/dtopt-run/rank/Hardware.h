// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Chooses a rank's back end.

#ifndef DTOPT_TOOLS_RUN_RANK_HARDWARE_H
#define DTOPT_TOOLS_RUN_RANK_HARDWARE_H

#include "Values.h"
#include "World.h"

#include <functional>

namespace dtopt {

/// The device and communicator of one rank. All ranks make theirs together.
class Hardware {
public:
  /// `kind` is cpu, cuda or xpu.
  Hardware(const World &world, llvm::StringRef kind);
  Hardware(const Hardware &) = delete;
  Hardware &operator=(const Hardware &) = delete;
  ~Hardware();

  const dtopt_device *device = nullptr;
  const dtopt_communicator *communicator = nullptr;

private:
  std::vector<std::function<void()>> destructors;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_HARDWARE_H
