// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Saves at the steps that are asked for, and finds the step to resume from.

#include "Checkpoints.h"

#include "Checkpoint/AtomicFile.h"
#include "Error.h"
#include "Inputs.h"
#include "dtopt-c/Checkpoint.h"
#include "llvm/Support/raw_ostream.h"

using llvm::StringRef;
using llvm::Twine;

namespace dtopt {

constexpr const char *kStepsNote = "dtopt-run.steps";

/// Neither need exist yet.
static bool isSameFile(const std::string &one, const std::string &other) {
  std::filesystem::path paths[2];
  return !runtime::guarded([&] {
    paths[0] = weakly_canonical(runtime::followLinks(one));
    paths[1] = weakly_canonical(runtime::followLinks(other));
  }) && paths[0] == paths[1];
}

static void requireSavable(const std::string &path) {
  if (dtopt_error error = runtime::guarded([&] {
        runtime::AtomicFile trial(runtime::followLinks(path), 0,
                                  runtime::AtomicFile::Reach::ThisMachine);
      }))
    refuse("cannot write " + path + ": " + error);
}

/// Changes when a save replaces the file.
static auto versionOf(const std::string &path) {
  struct stat status = {};
  stat(path.c_str(), &status);
  return std::tuple(status.st_ino, status.st_mtim.tv_sec,
                    status.st_mtim.tv_nsec);
}

Checkpoints::Checkpoints(const World &world, const RunOptions &options,
                         const dtopt_device &device, dtopt_job *job)
    : world(world), options(options), device(device), job(job) {
  world.together([&] {
    if (options.saveEvery != 0 && options.save.empty())
      refuse("--save-every needs --save");
    if (StringRef(options.save).contains("{rank}") ||
        StringRef(options.resume).contains("{rank}"))
      refuse("a checkpoint is one file for all ranks, so its path takes no "
             "{rank}");
    std::string last = fillIn(options.save, "{step}", options.steps);
    for (const auto *written : {&options.outputs, &options.profile})
      if (isSameFile(fillIn(*written, "{rank}", world.rank), last))
        refuse("--" + written->ArgStr +
               " would replace the checkpoint of --save");
    if (!last.empty() && world.rank == 0)
      requireSavable(last);
  });
}

/// Other hosts write no note, so the optimizers' step counters serve instead.
int64_t Checkpoints::savedSteps() const {
  const char *note = nullptr;
  require(dtopt_checkpoint_note(options.resume.c_str(), kStepsNote, &note));
  if (unsigned steps = 0; note) {
    if (StringRef(note).getAsInteger(10, steps))
      refuse(options.resume + ": its note '" + kStepsNote +
             "' is not a number of steps");
    return steps;
  }
  std::vector<int64_t> counts(paramsOf(job).size() + 1);
  require(dtopt_job_step_counts(job, counts.data()));
  return *llvm::max_element(counts);
}

unsigned Checkpoints::resume() const {
  if (options.resume.empty())
    return 0;
  int64_t done = 0;
  auto version = versionOf(options.resume);
  world.together([&] { require(dtopt_job_load(job, options.resume.c_str())); });
  world.together([&] {
    done = savedSteps();
    // The note may then count another checkpoint's steps.
    if (versionOf(options.resume) != version)
      refuse(options.resume + " was replaced while it was being loaded");
  });
  done = static_cast<int64_t>(world.largest(static_cast<double>(done)));
  world.together([&] {
    if (done > options.steps)
      refuse(options.resume + " was saved after " + Twine(done) +
             " steps, and --steps counts those too; give at least " +
             Twine(done));
  });
  if (world.rank == 0)
    llvm::outs() << "resumed after step " << done << " of " << options.steps
                 << "\n";
  llvm::outs().flush();
  return done;
}

bool Checkpoints::holdsGradients() const {
  return dtopt_job_holds_synced_gradients(job) != 0 ||
         llvm::any_of(paramsOf(job), [&](const dtopt_param *param) {
           return param->gradient && param->has_host_gradient == 0 &&
                  HostCopy(device, TensorView::gradientOf(*param))
                          .view.bytes()
                          .find_first_not_of('\0') != StringRef::npos;
         });
}

void Checkpoints::reach(unsigned stepsDone) {
  bool isDue = stepsDone == options.steps ||
               (options.saveEvery != 0 && stepsDone % options.saveEvery == 0);
  if (options.save.empty() || !isDue)
    return;
  std::string path = fillIn(options.save, "{step}", stepsDone),
              count = std::to_string(stepsDone);
  dtopt_note note{kStepsNote, count.c_str()};
  world.together([&] { require(dtopt_job_save(job, path.c_str(), &note, 1)); });
  if (hasWarned)
    return;
  bool holds = false;
  world.together([&] { holds = holdsGradients(); });
  hasWarned = world.largest(holds ? 1 : 0) > 0;
  if (hasWarned && world.rank == 0)
    llvm::errs() << "dtopt-run: warning: step " + count +
                        " leaves gradients for the next, which a run resumed "
                        "from " +
                        path + " will lack\n";
}

} // namespace dtopt
