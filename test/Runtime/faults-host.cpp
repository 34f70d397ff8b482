// Makes a few good calls, and then one in which rank 1 has a fault. Each rank
// prints its error, and then destroys all that it has.
//
// usage: dtopt-test-faults MODULE FAULT [OPTION]...

#include "dtopt-c/Checkpoint.h"
#include "rank.h"

#include <cmath>
#include <csignal>
#include <set>
#include <unistd.h>

namespace {

constexpr double kLimit = 1;
/// Until the others have given up.
constexpr unsigned kStallSeconds = 4;

bool isDeviceLost = false;

struct Run {
  bool has(const char *word) const { return words.contains(word); }
  bool suffers(const char *fault) const { return isVictim && has(fault); }

  dtopt_error create();
  dtopt_error call(const char *program, int64_t size = 4, int64_t root = 0);
  dtopt_error takeFaultyStep();

  std::set<std::string> words;
  const Rank &rank;
  bool isVictim = rank.mpi->rank == 1;
  dtopt_device device = *rank.device;
  dtopt_job *job = nullptr;
};

dtopt_error Run::create() {
  if (suffers("full"))
    device.allocate = [](void *, size_t, void **) {
      return "the device is full";
    };
  if (suffers("lost-device"))
    device.synchronize = [](void *) -> dtopt_error {
      return isDeviceLost ? "the device is lost" : nullptr;
    };
  if (has("late"))
    require(dtopt_watch_set_limit(rank.communicator->watch, kLimit));
  if (suffers("late"))
    sleep(kStallSeconds);
  if (suffers("no-module"))
    return dtopt_watch_fail(rank.communicator->watch, "there is no module");
  return dtopt_job_create(rank.module, &device, rank.communicator, -1, &job);
}

dtopt_error Run::call(const char *program, int64_t size, int64_t root) {
  const void *arguments[] = {&size, &root};
  int64_t sum = 0;
  void *results[] = {&sum};
  if (dtopt_error error = dtopt_job_call(job, program, arguments, results))
    return error;
  // As a framework does, which dtopt knows nothing of.
  if (has("own-wait"))
    find<int (*)(void *)>("libcuda.so.1", "cuStreamSynchronize")(
        find<decltype(&dtopt_cuda_stream)>("libdtopt_cuda.so.1",
                                           "dtopt_cuda_stream")(rank.device));
  return dtopt_job_synchronize(job);
}

dtopt_error Run::takeFaultyStep() {
  // Any other fault must be heard of, with no limit to run into.
  bool isSilent =
      has("kill") || has("stall") || has("elsewhere") || has("save");
  require(dtopt_watch_set_limit(rank.communicator->watch,
                                isSilent ? kLimit : INFINITY));
  if (suffers("kill"))
    raise(SIGKILL);
  if (suffers("stall"))
    sleep(kStallSeconds);
  if (suffers("give-up"))
    return dtopt_watch_fail(rank.communicator->watch, "the data has run out");
  if (suffers("setting"))
    require(dtopt_job_set(job, "adam", "beta1", 0.5));
  if (float one = 1; suffers("replica"))
    require(device.copy_from_host(device.self, dtopt_job_param(job, 1)->data,
                                  &one, sizeof(one)));
  if (int64_t counts[] = {1, 1}; suffers("lost-device")) {
    isDeviceLost = true;
    return dtopt_job_set_step_counts(job, counts);
  }
  if (suffers("save"))
    return dtopt_job_save(job, "never-written", nullptr, 0);
  if (suffers("remote-error"))
    setenv("STAND_IN_NCCL_REMOTE_ERROR", "1", /*replace=*/1);
  const char *program = has("relay")           ? "relay"
                        : has("branch")        ? "branch"
                        : suffers("twin")      ? "twin"
                        : suffers("elsewhere") ? "pair"
                                               : "main";
  // Those who need nobody in this step fail in a later one.
  dtopt_error error = nullptr;
  for (int step = 0; !error && step < 1000; ++step)
    error = call(program,
                 suffers("huge")     ? int64_t{1} << 47
                 : suffers("branch") ? 5
                                     : 4,
                 suffers("uniform") ? 1 : 0);
  return error;
}

} // namespace

int main(int argc, char **argv) {
  require(argc > 2 ? nullptr : "name a module and a fault");
  std::set<std::string> words(argv + 2, argv + argc);
  startMpi(words.contains("threads") ? MPI_THREAD_MULTIPLE
                                     : MPI_THREAD_FUNNELED);
  Rank rank(argv[1]);
  Run run{words, rank};
  dtopt_error error = run.create();
  if (!error && run.has("checks"))
    error = dtopt_job_set_checks(run.job, 1);
  // Rank 2 has no part in the second.
  for (const char *program : {"main", "pair", "main"})
    if (!error)
      error = run.call(program);
  if (!error)
    error = run.takeFaultyStep();
  std::string message = error ? error : "no error";
  if (error && run.job && !run.call("main"))
    message = "the job has gone on";
  dtopt_job_destroy(run.job);
  std::printf("%d: %s\n", static_cast<int>(rank.mpi->rank), message.c_str());
  rank.destroy();
  std::fflush(stdout);
  // MPI_Finalize would wait for the dead.
  if (run.has("kill"))
    std::_Exit(EXIT_SUCCESS);
  endMpi();
  return EXIT_SUCCESS;
}
