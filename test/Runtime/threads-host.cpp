// Makes each call of the runtime on a thread of its own, which starts with no
// device or the wrong one.
//
// usage: dtopt-test-threads MODULE

#include "rank.h"

#include <thread>

template <typename Work>
static void onNewThread(const Work &work) {
  std::thread(work).join();
}

int main(int argc, char **argv) {
  startMpi(MPI_THREAD_SERIALIZED);
  require(argc == 2 ? nullptr : "name a module");
  Rank rank(argv[1]);

  dtopt_job *job = nullptr;
  auto call = [&] {
    dtopt_error error = dtopt_job_call(job, "main", nullptr, nullptr);
    std::puts(error ? error : "called");
  };
  onNewThread([&] {
    require(dtopt_job_create(rank.module, rank.device, rank.communicator, -1,
                             &job));
  });
  onNewThread([&] { require(dtopt_job_param_written(job, 0)); });
  onNewThread(call);
  const char *trace = nullptr;
  onNewThread([&] { require(dtopt_job_start_profile(job)); });
  onNewThread(call);
  onNewThread([&] { require(dtopt_job_finish_profile(job, &trace)); });

  onNewThread([&] { dtopt_job_destroy(job); });
  onNewThread([&] { rank.destroyCommunicator(); });
  onNewThread([&] { rank.destroyDevice(); });
  dtopt_mpi_destroy(rank.mpi);
  endMpi();
  return EXIT_SUCCESS;
}
