// Goes on after a fault of rank 1, or through what only looks like one. It
// fails unless each call ends as the scenario says.
//
// usage: dtopt-test-recovery MODULE SCENARIO

#include "rank.h"

#include <cstring>
#include <functional>
#include <map>
#include <unistd.h>
#include <utility>

namespace {

/// How many more of a meeting's messages leave before one is late.
int punctualMessages = -1;
bool isBroadcastLate = false;

void expectFault(dtopt_error error, const char *words) {
  require(error ? nullptr : "there is no fault");
  require(std::strstr(error, words) ? nullptr : error);
}

struct Run {
  dtopt_error create(dtopt_job *&made) const {
    return dtopt_job_create(rank.module, &device, rank.communicator, -1, &made);
  }
  dtopt_error call(const char *program = "main") const {
    int64_t size = 4, root = 0, sum = 0;
    const void *arguments[] = {&size, &root};
    void *results[] = {&sum};
    dtopt_error error = dtopt_job_call(job, program, arguments, results);
    return error ? error : dtopt_job_synchronize(job);
  }
  /// No rank goes on to a fault that another would hear of in this call.
  void callWell() const {
    require(call());
    MPI_Barrier(MPI_COMM_WORLD);
  }
  void begin() {
    require(create(job));
    callWell();
  }
  void beginAgain() {
    dtopt_job_destroy(job);
    device = *rank.device;
    MPI_Barrier(MPI_COMM_WORLD);
    begin();
  }

  const Rank &rank;
  bool isVictim = rank.mpi->rank == 1;
  dtopt_watch *watch = rank.communicator->watch;
  dtopt_device device = *rank.device;
  dtopt_job *job = nullptr;
};

void giveUpBeforeTheJob(Run &run) {
  expectFault(run.isVictim ? dtopt_watch_fail(run.watch, "there is no module")
                           : run.create(run.job),
              "there is no module");
  run.beginAgain();
}

/// By then rank 0 waits to meet it, and MPI keeps those messages for good.
void giveUpLate(Run &run) {
  usleep(run.isVictim ? 300'000 : 0);
  giveUpBeforeTheJob(run);
}

/// By then rank 0 has sent it what the vendor's library needs to connect.
void failToSelect(Run &run) {
  if (run.isVictim)
    run.device.select = [](void *, int64_t) {
      usleep(300'000);
      return "no such device";
    };
  expectFault(run.create(run.job), "no such device");
  run.beginAgain();
}

void failInAStep(Run &run) {
  run.begin();
  for (int time = 0; time < 2; ++time) {
    expectFault(run.call(run.isVictim ? "twin" : "main"), "[ranks-disagree]");
    run.beginAgain();
  }
}

void failToMakeASecondJob(Run &run) {
  run.begin();
  // The last that the creation does, when the others need nothing more of it.
  if (run.isVictim)
    run.device.synchronize = [](void *) {
      usleep(200'000);
      return "it is lost";
    };
  dtopt_job *second = nullptr;
  expectFault(run.create(second), "it is lost");
  run.device = *run.rank.device;
  run.callWell();
  expectFault(run.call(run.isVictim ? "twin" : "main"), "[ranks-disagree]");
}

/// Rank 0 sends a number when rank 1 has already destroyed its job.
void leaveAMessageBehind(Run &run) {
  auto share = [&](int64_t number) {
    const void *arguments[] = {&number};
    int64_t shared = 0;
    void *results[] = {&shared};
    dtopt_error error = dtopt_job_call(run.job, "main", arguments, results);
    return error || shared == number ? error : "the number is stale";
  };
  for (int64_t calls : {3, 8}) {
    require(run.create(run.job));
    isBroadcastLate = false;
    for (int64_t number = 1; number <= calls; ++number)
      require(share(number));
    MPI_Barrier(MPI_COMM_WORLD);
    isBroadcastLate = true;
    if (run.isVictim)
      usleep(200'000);
    else
      share(0);
    dtopt_watch_fail(run.watch, "the data has run out");
    dtopt_job_destroy(std::exchange(run.job, nullptr));
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

/// The alarm has arrived, but MPI has yet to notice.
void callAfterAnAlarm(Run &run) {
  run.begin();
  // By then the others have left the barrier.
  usleep(run.isVictim ? 100'000 : 1'500'000);
  expectFault(run.isVictim ? dtopt_watch_fail(run.watch, "the data has run out")
                           : dtopt_job_call(run.job, "idle", nullptr, nullptr),
              "the data has run out");
}

/// The others hear of it where they can report nothing.
void leaveBetweenJobs(Run &run) {
  run.begin();
  if (run.isVictim)
    dtopt_watch_fail(run.watch, "the data has run out");
  MPI_Barrier(MPI_COMM_WORLD);
  dtopt_job_destroy(std::exchange(run.job, nullptr));
  require(dtopt_watch_set_limit(run.watch, 1));
  if (!run.isVictim)
    expectFault(run.create(run.job), "the data has run out");
}

/// Ranks 0 and 1 are about to make their group when rank 3 fails.
void failBesideAMeeting(Run &run) {
  if (run.rank.mpi->rank == 3)
    run.device.select = [](void *, int64_t) {
      usleep(200'000);
      return "no such device";
    };
  if (run.isVictim)
    punctualMessages = 1;
  dtopt_error error = run.create(run.job);
  while (!error)
    error = dtopt_job_synchronize(run.job);
  expectFault(error, "no such device");
}

/// The checks' letters are too long to leave while their senders sleep.
void pauseAfterLongLetters(Run &run) {
  run.begin();
  require(dtopt_job_set_checks(run.job, 1));
  require(run.call());
  require(dtopt_watch_set_limit(run.watch, 1.5));
  usleep(run.isVictim ? 100'000 : 0);
  require(dtopt_job_call(run.job, "idle", nullptr, nullptr));
  sleep(3);
}

} // namespace

// NOLINTNEXTLINE(*-naming)
int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag,
              MPI_Comm comm, MPI_Request *request) {
  if (count == 0 && punctualMessages == 0)
    usleep(800'000);
  punctualMessages -= count == 0 ? 1 : 0;
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

// NOLINTNEXTLINE(*-naming)
int MPI_Ibcast(void *data, int count, MPI_Datatype type, int root,
               MPI_Comm comm, MPI_Request *request) {
  usleep(isBroadcastLate ? 800'000 : 0);
  return PMPI_Ibcast(data, count, type, root, comm, request);
}

int main(int argc, char **argv) {
  require(argc == 3 ? nullptr : "name a module and a scenario");
  const std::map<std::string, std::function<void(Run &)>> scenarios = {
      {"give-up", giveUpBeforeTheJob},
      {"give-up-late", giveUpLate},
      {"select", failToSelect},
      {"step", failInAStep},
      {"second-job", failToMakeASecondJob},
      {"leave", leaveBetweenJobs},
      {"meeting", failBesideAMeeting},
      {"pause", pauseAfterLongLetters},
      {"stale", leaveAMessageBehind},
      {"alarm", callAfterAnAlarm}};
  startMpi(MPI_THREAD_FUNNELED);
  Rank rank(argv[1]);
  Run run{rank};
  require(dtopt_watch_set_limit(run.watch, 30));
  scenarios.at(argv[2])(run);
  dtopt_job_destroy(run.job);
  rank.destroy();
  endMpi();
  return EXIT_SUCCESS;
}
