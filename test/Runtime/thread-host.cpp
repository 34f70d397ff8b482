// Makes each call of the runtime on a thread of its own, which starts with no
// device or the wrong one.
//
// usage: dtopt-test-threads BACK_END DEVICE_PREFIX COMMUNICATOR_PREFIX MODULE

#include "dtopt-c/Cuda.h"
#include "dtopt-c/Mpi.h"
#include "dtopt-c/Runtime.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <string>
#include <thread>

static void require(dtopt_error error) {
  if (!error)
    return;
  std::fprintf(stderr, "%s\n", error);
  std::_Exit(EXIT_FAILURE);
}

template <typename Function>
static Function find(const char *path, const std::string &name) {
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  void *symbol = library ? dlsym(library, name.c_str()) : nullptr;
  require(symbol ? nullptr : dlerror());
  return reinterpret_cast<Function>(symbol);
}

template <typename Work>
static void onNewThread(const Work &work) {
  std::thread(work).join();
}

int main(int argc, char **argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  require(argc == 5 ? nullptr : "four arguments are needed");
  // Both back ends' functions have the types of CUDA's.
  std::string devices = argv[2], communicators = argv[3];
  dtopt_communicator *mpi = nullptr, *communicator = nullptr;
  dtopt_device *device = nullptr;
  require(dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi));
  require(find<decltype(&dtopt_cuda_create)>(argv[1], devices + "_create")(
      nullptr, &device));
  require(
      find<decltype(&dtopt_nccl_create)>(argv[1], communicators + "_create")(
          device, dtopt_mpi_rendezvous(mpi), &communicator));
  auto module = find<dtopt_module>(argv[4], "dtopt_module_setup");

  dtopt_job *job = nullptr;
  auto call = [&] {
    dtopt_error error = dtopt_job_call(job, "main", nullptr, nullptr);
    std::puts(error ? error : "called");
  };
  onNewThread([&] {
    require(dtopt_job_create(module, device, communicator, -1, &job));
  });
  onNewThread([&] { require(dtopt_job_param_written(job, 0)); });
  onNewThread(call);
  const char *trace = nullptr;
  if (!std::getenv("STAND_IN_FAIL")) {
    onNewThread([&] { require(dtopt_job_start_profile(job)); });
    onNewThread(call);
    onNewThread([&] { require(dtopt_job_finish_profile(job, &trace)); });
  }

  onNewThread([&] { dtopt_job_destroy(job); });
  onNewThread([&] {
    find<decltype(&dtopt_nccl_destroy)>(argv[1], communicators +
                                                     "_destroy")(communicator);
  });
  onNewThread([&] {
    find<decltype(&dtopt_cuda_destroy)>(argv[1], devices + "_destroy")(device);
  });
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
