// One rank of a test's host, on any back end.

#ifndef DTOPT_TEST_RUNTIME_RANK_H
#define DTOPT_TEST_RUNTIME_RANK_H

#include "dtopt-c/Cpu.h"
#include "dtopt-c/Cuda.h"
#include "dtopt-c/Mpi.h"
#include "dtopt-c/Runtime.h"

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

inline void require(dtopt_error error) {
  if (!error)
    return;
  std::fprintf(stderr, "%s\n", error);
  std::_Exit(EXIT_FAILURE);
}

template <typename Function>
Function find(const char *path, const std::string &name) {
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  void *symbol = library ? dlsym(library, name.c_str()) : nullptr;
  require(symbol ? nullptr : dlerror());
  return reinterpret_cast<Function>(symbol);
}

/// Null unless the process runs under AddressSanitizer.
template <typename Result>
auto sanitizers(const char *name) {
  return reinterpret_cast<Result (*)()>(dlsym(RTLD_DEFAULT, name));
}

inline void startMpi(int threads) {
  // What it leaks is its own.
  if (auto *ignoreLeaks = sanitizers<void>("__lsan_disable"))
    ignoreLeaks();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, threads, &provided);
  if (auto *heedLeaks = sanitizers<void>("__lsan_enable"))
    heedLeaks();
}

inline void endMpi() {
  if (auto *findLeaks = sanitizers<int>("__lsan_do_recoverable_leak_check"))
    require(findLeaks() != 0 ? "memory has leaked" : nullptr);
  MPI_Finalize();
}

/// Its target is TEST_TARGET. MPI must have been started.
class Rank {
public:
  explicit Rank(const char *modulePath) {
    require(dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi));
    communicator = mpi;
    if (target != "cpu") {
      require(bind<decltype(&dtopt_cuda_create)>(devices, "create")(nullptr,
                                                                    &made));
      require(bind<decltype(&dtopt_nccl_create)>(communicators, "create")(
          made, dtopt_mpi_rendezvous(mpi), &communicator));
    }
    device = made ? made : dtopt_cpu_device();
    module = find<dtopt_module>(modulePath, "dtopt_module_setup");
  }

  void destroyCommunicator() const {
    if (made)
      bind<decltype(&dtopt_nccl_destroy)>(communicators,
                                          "destroy")(communicator);
  }
  void destroyDevice() const {
    if (made)
      bind<decltype(&dtopt_cuda_destroy)>(devices, "destroy")(made);
  }
  void destroy() const {
    destroyCommunicator();
    destroyDevice();
    dtopt_mpi_destroy(mpi);
  }

  const std::string target =
      std::getenv("TEST_TARGET") ? std::getenv("TEST_TARGET") : "cpu";
  dtopt_communicator *mpi = nullptr, *communicator = nullptr;
  const dtopt_device *device = nullptr;
  dtopt_module module = nullptr;

private:
  /// Both back ends' functions have the types of CUDA's.
  template <typename Function>
  Function bind(const std::string &noun, const char *verb) const {
    return find<Function>(("libdtopt_" + devices + ".so.1").c_str(),
                          "dtopt_" + noun + "_" + verb);
  }

  const std::string devices = target == "cuda" ? "cuda" : "xpu",
                    communicators = target == "cuda" ? "nccl" : "bkcl";
  dtopt_device *made = nullptr;
};

#endif // DTOPT_TEST_RUNTIME_RANK_H
