// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// NVIDIA's libraries, loaded on first use. Calling one of their functions
// through here checks its status.

#ifndef DTOPT_LIB_RUNTIME_CUDA_LIBRARIES_H
#define DTOPT_LIB_RUNTIME_CUDA_LIBRARIES_H

#include "Api.h"
#include "Error.h"

namespace dtopt::runtime::cuda {

inline Address addressOf(const void *memory) {
  return reinterpret_cast<Address>(memory);
}

template <typename Signature>
struct Checked;

template <typename... Parameters>
struct Checked<int(Parameters...)> {
  void operator()(Parameters... arguments) const {
    if (int status = unchecked(arguments...); status != 0 && status != harmless)
      fail(symbol, " failed: ", describe(status));
  }

  int (*unchecked)(Parameters...) = nullptr;
  const char *symbol = nullptr;
  std::string (*describe)(int status) = nullptr;
  /// A further status that is not a failure.
  int harmless = 0;
};

#define DTOPT_DECLARE_FUNCTION(name, ...) Checked<int(__VA_ARGS__)> name;
struct Driver {
  DTOPT_DRIVER_FUNCTIONS(DTOPT_DECLARE_FUNCTION)
};
struct Blas {
  DTOPT_BLAS_FUNCTIONS(DTOPT_DECLARE_FUNCTION)
  const char *(*cublasLtGetStatusString)(int status);
};
struct Nccl {
  DTOPT_NCCL_FUNCTIONS(DTOPT_DECLARE_FUNCTION)
  const char *(*ncclGetErrorString)(int status);
  const char *(*ncclGetLastError)(Handle);
};
#undef DTOPT_DECLARE_FUNCTION

/// Both are null if there is no NVTX library.
struct Nvtx {
  int (*nvtxRangePushA)(const char *name);
  int (*nvtxRangePop)();
};

// These fail, and say what to install, if the library is missing or too old.
const Driver &driver();
const Blas &blas();
const Nccl &nccl();
const Nvtx &nvtx();

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_LIBRARIES_H
