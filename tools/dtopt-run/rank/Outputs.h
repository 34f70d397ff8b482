// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes a run's final parameters and results.

#ifndef DTOPT_TOOLS_RUN_RANK_OUTPUTS_H
#define DTOPT_TOOLS_RUN_RANK_OUTPUTS_H

#include "Call.h"
#include "World.h"

namespace dtopt {

/// Refuses a path that cannot be written.
void requireWritable(const std::string &path);

/// The --outputs file. All ranks call each method together.
class Outputs {
public:
  /// Refuses now what would otherwise fail, or lose something, after the run.
  Outputs(const World &world, llvm::StringRef pattern, const dtopt_job *job,
          const Call &lastCall);

  void write(const dtopt_device &device) const;

private:
  void checkWritable() const;
  void checkOneFileServesAll(const dtopt_job *job) const;

  const World &world;
  const Call &lastCall;
  std::string path;
  /// The path has no {rank}, so only rank 0 writes.
  bool isShared;
  /// The parameters, in the device's memory, and then the results.
  std::vector<std::pair<std::string, TensorView>> tensors;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_OUTPUTS_H
