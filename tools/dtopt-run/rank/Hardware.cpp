// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates the CUDA or XPU device, and connects NCCL or BKCL through MPI.

#include "Hardware.h"

#include "dtopt-c/Cpu.h"
#include "dtopt-c/Cuda.h"
#include "dtopt-c/Mpi.h"
#include "llvm/ADT/STLExtras.h"

#include <dlfcn.h>

namespace dtopt {
namespace {

/// The two device libraries have functions of the same types.
struct Functions {
  decltype(&dtopt_cuda_create) createDevice;
  decltype(&dtopt_cuda_destroy) destroyDevice;
  decltype(&dtopt_nccl_create) createCommunicator;
  decltype(&dtopt_nccl_destroy) destroyCommunicator;
};

/// It exists only where the SDK does. A module's kernels call into it.
Functions loadXpu() {
  void *library = dlopen("libdtopt_xpu.so.1", RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    refuse(llvm::Twine("cannot load the XPU back end (") + dlerror() +
           "); build dtopt with -DDTOPT_XPU_ROOT=<the Kunlun SDK>");
  auto find = [&]<typename Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function)
      refuse(dlerror());
  };
  Functions functions{};
  find(functions.createDevice, "dtopt_xpu_create");
  find(functions.destroyDevice, "dtopt_xpu_destroy");
  find(functions.createCommunicator, "dtopt_bkcl_create");
  find(functions.destroyCommunicator, "dtopt_bkcl_destroy");
  return functions;
}

} // namespace

Hardware::Hardware(const World &world, llvm::StringRef kind) {
  device = dtopt_cpu_device();
  communicator = world.mpi;
  if (kind == "cpu")
    return;
  world.together([&] {
    Functions functions =
        kind == "xpu" ? loadXpu()
                      : Functions{dtopt_cuda_create, dtopt_cuda_destroy,
                                  dtopt_nccl_create, dtopt_nccl_destroy};
    dtopt_device *made = nullptr;
    require(functions.createDevice(nullptr, &made));
    destructors.emplace_back([=] { functions.destroyDevice(made); });
    dtopt_communicator *connected = nullptr;
    require(functions.createCommunicator(made, dtopt_mpi_rendezvous(world.mpi),
                                         &connected));
    destructors.emplace_back([=] { functions.destroyCommunicator(connected); });
    device = made;
    communicator = connected;
  });
}

Hardware::~Hardware() {
  for (const auto &destroy : llvm::reverse(destructors))
    destroy();
}

} // namespace dtopt
