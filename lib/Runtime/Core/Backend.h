#ifndef DTOPT_LIB_RUNTIME_CORE_BACKEND_H
#define DTOPT_LIB_RUNTIME_CORE_BACKEND_H

#include "dtopt-c/Backend.h"
#include "dtopt-c/Module.h"

#include <functional>
#include <memory>
#include <vector>

namespace dtopt::runtime {

using DeviceMemory = std::unique_ptr<void, std::function<void(void *)>>;

/// A job's device and communicator, and the functions that its module defines.
struct Backend {
  Backend(const dtopt_device &device, const dtopt_communicator &communicator);

  DeviceMemory allocate(int64_t bytes) const;
  void zero(void *memory, int64_t bytes) const;
  void launch(int64_t kernel, const dtopt_kernel_arguments &arguments) const;
  /// Starts one transfer and waits for it.
  void run(const dtopt_transfer &transfer) const;
  void sumInPlace(void *group, void *buffer, dtopt_dtype type,
                  int64_t count) const;

  const dtopt_device &device;
  const dtopt_communicator &communicator;
  std::vector<dtopt_function> functions;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BACKEND_H
