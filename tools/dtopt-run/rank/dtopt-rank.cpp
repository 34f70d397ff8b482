// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// One rank of dtopt-run: a host of the runtime that loads the compiled module,
// feeds it, times it and saves what it leaves.

#include "Checkpoints.h"
#include "Hardware.h"
#include "HostStorage.h"
#include "Inputs.h"
#include "Outputs.h"
#include "Trace.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <dlfcn.h>
#include <fstream>
#include <mpi.h>

namespace cl = llvm::cl;
using llvm::formatv;

namespace dtopt {

constexpr double kSecondsBetweenProgressLines = 2;
constexpr double kMebibyte = 1 << 20;

static dtopt_module loadModule(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_NOW);
  void *setup = library ? dlsym(library, "dtopt_module_setup") : nullptr;
  if (!setup)
    refuse(llvm::Twine("cannot load the compiled module: ") + dlerror());
  return reinterpret_cast<dtopt_module>(setup);
}

/// Under a launcher each rank has a command line of its own.
static void checkSameRun(const World &world, const RunOptions &options) {
  const std::pair<const char *, std::string> settings[] = {
      {"--program", llvm::join(options.programs, "\n")},
      {"--steps", std::to_string(options.steps)},
      {"--save", options.save},
      {"--save-every", std::to_string(options.saveEvery)},
      {"--resume", options.resume},
      {"--check", options.checks ? "on" : ""},
      {"--inputs", options.inputs.empty() ? "" : "given"},
      {"--outputs", options.outputs.empty() ? "" : "given"}};
  std::vector<Fingerprint> fingerprints;
  for (const auto &[name, value] : settings)
    fingerprints.push_back({fingerprints.size(), digest(value)});
  auto conflict = world.findConflict(fingerprints);
  world.together([&] {
    if (conflict)
      refuse(llvm::Twine("[ranks-disagree] rank ") +
             llvm::Twine(conflict->second) + " has another " +
             settings[conflict->first].first);
  });
}

static dtopt_job *createJob(const World &world, const Hardware &hardware,
                            dtopt_module module, bool hasChecks) {
  dtopt_job *job = nullptr;
  world.together([&] {
    require(dtopt_job_create(module, hardware.device, hardware.communicator, -1,
                             &job));
    if (hasChecks)
      require(dtopt_job_set_checks(job, 1));
  });
  return job;
}

static double bytesIn(const char *path, llvm::StringRef key) {
  std::ifstream file(path);
  double kibibytes = 0;
  for (std::string word; file >> word;)
    if (word == key)
      file >> kibibytes;
  return kibibytes * 1024;
}

/// Unlike getrusage, this starts afresh at exec, and so leaves the compiler
/// out. Memory that ranks share is divided among them.
static double peakResidentBytes() {
  const char *status = "/proc/self/status";
  double own = bytesIn("/proc/self/smaps_rollup", "Pss_Shmem:");
  return bytesIn(status, "VmHWM:") -
         (own > 0 ? bytesIn(status, "RssShmem:") - own : 0);
}

/// For each result that is one number, its text; nothing for the others.
static std::vector<std::string> scalarResults(const Call &call) {
  std::vector<std::string> texts;
  texts.reserve(call.results.size());
  for (const TensorView &result : call.results)
    texts.push_back(result.type.elements == 1 ? firstElementAsText(result)
                                              : "");
  return texts;
}

static void printSummary(const World &world, const dtopt_device &device,
                         size_t plannedBytes, std::vector<double> seconds,
                         const std::vector<std::string> &firstResults,
                         const Call &call) {
  std::string own;
  for (auto [index, last] : llvm::enumerate(scalarResults(call)))
    if (!last.empty() && !seconds.empty())
      own += formatv("rank {0}: result{1} = {2}{3}\n", world.rank, index, last,
                     seconds.size() > 1
                         ? " (" + firstResults[index] + " in the first step)"
                         : "");
  std::vector<std::string> results = world.gather(own);
  double peak = world.largest(peakResidentBytes());
  double planned = world.largest(static_cast<double>(plannedBytes));
  if (world.rank != 0 || seconds.empty())
    return;
  for (const std::string &lines : results)
    llvm::outs() << lines;
  llvm::sort(seconds);
  double median =
      (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
  llvm::outs()
      << formatv("{0} step{1} on {2} rank{3}: {4:F6} s per step (median; "
                 "{5:F6} to {6:F6})\n",
                 seconds.size(), seconds.size() == 1 ? "" : "s", world.size,
                 world.size == 1 ? "" : "s", median, seconds.front(),
                 seconds.back())
      << (device.kind == DTOPT_DEVICE_CPU
              ? formatv(
                    "peak memory of a rank: {0:F1} MiB ({1:F1} MiB planned)\n",
                    peak / kMebibyte, planned / kMebibyte)
                    .str()
              : formatv("device memory of a rank: {0:F1} MiB planned\n",
                        planned / kMebibyte)
                    .str());
  llvm::outs().flush();
}

static void run(const World &world, const RunOptions &options,
                const dtopt_device &device, dtopt_job *job) {
  std::vector<Call> calls;
  calls.reserve(options.programs.size());
  std::optional<HostStorage> storage;
  world.together([&] {
    storage.emplace(device, job);
    if (options.programs.empty())
      refuse("name a --program");
    for (const std::string &program : options.programs)
      calls.emplace_back(device, job, program);
  });
  Checkpoints checkpoints(world, options, device, job);
  const unsigned firstStep = checkpoints.resume();
  if (options.steps == firstStep)
    calls.back().results.clear();
  Outputs outputs(world, options.outputs, job, calls.back());
  Inputs inputs(world, options, device, job, calls);
  if (options.resume.empty())
    inputs.loadParameters();
  Trace trace(world, options, job);

  std::vector<double> seconds;
  std::vector<std::string> firstResults;
  double lastProgress = MPI_Wtime();
  for (unsigned step = firstStep; step < options.steps; ++step) {
    world.enter("step " + std::to_string(step));
    if (storage->bytes() > 0 && !dtopt_job_holds_synced_gradients(job))
      world.together([&] { storage->zeroGradients(); });
    // Loading ends on all ranks together, so it does not count as waiting.
    inputs.loadStep(step);
    double start = MPI_Wtime();
    auto check = [&](dtopt_error error) {
      if (error)
        world.abort("in step " + llvm::Twine(step) + ": " + error);
    };
    for (const Call &call : calls)
      check(call.run(job));
    check(dtopt_job_synchronize(job));
    seconds.push_back(world.largest(MPI_Wtime() - start));
    if (step == firstStep || step + 1 == options.steps)
      world.together([&] { calls.back().fetchResults(); });
    if (step == firstStep)
      firstResults = scalarResults(calls.back());
    if (step + 1 < options.steps)
      checkpoints.reach(step + 1);
    if (world.rank == 0 &&
        MPI_Wtime() - lastProgress >= kSecondsBetweenProgressLines) {
      llvm::errs() << formatv("step {0} of {1}: {2:F6} s\n", step + 1,
                              options.steps.getValue(), seconds.back())
                          .str();
      lastProgress = MPI_Wtime();
    }
  }
  world.enter("the results");
  checkpoints.reach(options.steps);
  outputs.write(device);
  trace.write();
  printSummary(world, device, dtopt_job_memory(job) + storage->bytes(),
               std::move(seconds), firstResults, calls.back());
}

} // namespace dtopt

int main(int argc, char **argv) {
  dtopt::RunOptions options;
  cl::opt<std::string> library(cl::Positional, cl::Required,
                               cl::desc("<compiled module>"));
  cl::opt<std::string> deviceKind(cl::Positional, cl::Required,
                                  cl::desc("<cpu, cuda or xpu>"));
  cl::ParseCommandLineOptions(argc, argv,
                              "One rank of dtopt-run, which starts it\n");

  if (!options.timeLimit.empty())
    setenv("DTOPT_TIME_LIMIT", options.timeLimit.c_str(), /*replace=*/1);
  dtopt::World world(argc, argv, /*hasThreads=*/deviceKind == "cuda");
  dtopt::checkSameRun(world, options);
  dtopt::Hardware hardware(world, deviceKind);
  dtopt_module module = nullptr;
  world.together([&] { module = dtopt::loadModule(library); });
  dtopt_job *job = dtopt::createJob(world, hardware, module, options.checks);
  dtopt::run(world, options, *hardware.device, job);
  dtopt_job_destroy(job);
  return EXIT_SUCCESS;
}
