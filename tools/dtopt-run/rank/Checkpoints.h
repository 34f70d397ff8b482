// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A rank's handling of --save, --save-every and --resume.

#ifndef DTOPT_TOOLS_RUN_RANK_CHECKPOINTS_H
#define DTOPT_TOOLS_RUN_RANK_CHECKPOINTS_H

#include "RunOptions.h"
#include "Values.h"
#include "World.h"

namespace dtopt {

/// All ranks call each method together.
class Checkpoints {
public:
  /// Checks the options, so that no run finds out at its end.
  Checkpoints(const World &world, const RunOptions &options,
              const dtopt_device &device, dtopt_job *job);

  /// Loads --resume, if it is given. Gives the number of steps that are done.
  unsigned resume() const;
  /// Saves if it is time to.
  void reach(unsigned stepsDone);

private:
  int64_t savedSteps() const;
  bool holdsGradients() const;

  const World &world;
  const RunOptions &options;
  const dtopt_device &device;
  dtopt_job *job;
  bool hasWarned = false;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_CHECKPOINTS_H
