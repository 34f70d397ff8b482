// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks --profile and --profile-ranks, and starts and ends the profile.

#include "Trace.h"

#include "Inputs.h"
#include "Outputs.h"
#include "dtopt/Support/OutputFile.h"

namespace dtopt {

Trace::Trace(const World &world, const RunOptions &options, dtopt_job *job)
    : world(world), job(job) {
  std::set<int64_t> ranks(options.profiledRanks.begin(),
                          options.profiledRanks.end());
  if (ranks.empty() || ranks.contains(world.rank))
    path = fillIn(options.profile, "{rank}", world.rank);
  world.together([&] {
    if (!ranks.empty() && options.profile.empty())
      refuse("--profile-ranks needs --profile");
    if (!ranks.empty() && *ranks.rbegin() >= world.size)
      refuse("--profile-ranks: there is no rank " +
             llvm::Twine(*ranks.rbegin()));
    if (path.empty())
      return;
    if (path == options.profile && ranks.size() != 1 && world.size > 1)
      refuse("each rank has its own trace; put {rank} in the --profile path, "
             "or choose one with --profile-ranks");
    requireWritable(path);
    require(dtopt_job_start_profile(job));
  });
}

void Trace::write() const {
  world.together([&] {
    if (path.empty())
      return;
    const char *json = nullptr;
    require(dtopt_job_finish_profile(job, &json));
    if (llvm::Error problem =
            writeFile(path, [&](llvm::raw_ostream &out) { out << json; }))
      refuse("cannot write " + path + ": " +
             llvm::errorToErrorCode(std::move(problem)).message());
  });
}

} // namespace dtopt
