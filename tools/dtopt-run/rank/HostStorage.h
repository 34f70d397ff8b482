// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The memory of parameters that the module leaves to its host.

#ifndef DTOPT_TOOLS_RUN_RANK_HOSTSTORAGE_H
#define DTOPT_TOOLS_RUN_RANK_HOSTSTORAGE_H

#include "Values.h"

namespace dtopt {

class HostStorage {
public:
  /// Allocates the parameters and gradients, and tells the job where they lie.
  HostStorage(const dtopt_device &device, dtopt_job *job);
  HostStorage(const HostStorage &) = delete;
  HostStorage &operator=(const HostStorage &) = delete;
  ~HostStorage();

  /// Before a step's gradients are added, since no step zeroes them.
  void zeroGradients() const;
  size_t bytes() const;

private:
  struct Block {
    void *memory;
    size_t bytes;
    bool isGradient;
  };

  void *allocate(TensorView tensor, bool isGradient);

  const dtopt_device &device;
  std::vector<Block> blocks;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_HOSTSTORAGE_H
