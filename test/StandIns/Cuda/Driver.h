// What the CUDA libraries' entry points share.

#ifndef DTOPT_TEST_STANDINS_CUDA_DRIVER_H
#define DTOPT_TEST_STANDINS_CUDA_DRIVER_H

#include "Machine/Device.h"
#include "Machine/Stream.h"

#include <cuda.h>

namespace dtopt::standin::cuda {

/// Success if the driver is initialized and this thread has a live context.
CUresult contextStatus();
/// The same for libraries, which would silently fall back to device 0.
void requireContext();

/// A call of the driver that needs a context.
template <typename Body>
CUresult callInContext(std::string_view function, const std::string &arguments,
                       const Body &body) {
  return call(function, arguments, CUDA_ERROR_UNKNOWN, [&] {
    CUresult status = contextStatus();
    return status == CUDA_SUCCESS ? body() : status;
  });
}

inline std::string describe(CUstream stream) {
  return text("stream=", numberOf(stream));
}

} // namespace dtopt::standin::cuda

#endif // DTOPT_TEST_STANDINS_CUDA_DRIVER_H
