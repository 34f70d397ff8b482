// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Writes a rank's Chrome trace.

#ifndef DTOPT_TOOLS_RUN_RANK_TRACE_H
#define DTOPT_TOOLS_RUN_RANK_TRACE_H

#include "RunOptions.h"
#include "World.h"
#include "dtopt-c/Runtime.h"

namespace dtopt {

/// The --profile file. All ranks call each method together, profiled or not.
class Trace {
public:
  Trace(const World &world, const RunOptions &options, dtopt_job *job);

  void write() const;

private:
  const World &world;
  dtopt_job *job;
  /// Empty if this rank is not profiled.
  std::string path;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_TRACE_H
