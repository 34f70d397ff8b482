// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Finds the driver, cuBLAS, NCCL and NVTX with dlopen, and binds their symbols.

#include "Libraries.h"

#include <cstdlib>
#include <dlfcn.h>
#include <vector>

namespace dtopt::runtime::cuda {
namespace {

/// The first version with nonblocking communicators.
constexpr int kOldestNccl = 21400;

/// It is never unloaded: other code in the process may share it.
class Library {
public:
  /// The variable, if it is set, names the only file to try.
  Library(const char *variable, std::vector<const char *> files) {
    if (const char *chosen = std::getenv(variable))
      files = {chosen};
    // One that a framework has loaded comes first.
    for (int mode : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW})
      for (const char *candidate : files) {
        if (handle)
          return;
        file = candidate;
        handle = dlopen(candidate, mode);
        if (const char *reason = dlerror(); mode == RTLD_NOW && problem.empty())
          problem = reason ? reason : "";
      }
    problem +=
        std::string("); put it on LD_LIBRARY_PATH, or name it in ") + variable;
  }

  void require(const char *what) const {
    if (!handle)
      fail("cannot load ", what, " (", problem);
  }

  template <typename Function>
  void find(Function *&function, const char *symbol) const {
    function =
        reinterpret_cast<Function *>(handle ? dlsym(handle, symbol) : nullptr);
  }

  template <typename Function>
  void bind(Function *&function, const char *symbol) const {
    find(function, symbol);
    if (!function)
      fail(file, " has no ", symbol,
           "; dtopt needs CUDA 11.8 and NCCL 2.14, or later");
  }

  template <typename Signature>
  void bind(Checked<Signature> &function, const char *symbol,
            std::string (*describe)(int)) const {
    bind(function.unchecked, symbol);
    function.symbol = symbol;
    function.describe = describe;
  }

private:
  void *handle = nullptr;
  std::string file, problem;
};

std::string withStatus(const char *text, int status) {
  return std::string(text ? text : "unknown error") + " (" +
         std::to_string(status) + ")";
}

std::string describeForDriver(int status) {
  const char *text = nullptr;
  return withStatus(
      driver().cuGetErrorString.unchecked(status, &text) == 0 ? text : nullptr,
      status);
}

/// The status says only "unhandled system error", and the last warning why.
std::string describeForNccl(int status) {
  const char *warning = nccl().ncclGetLastError(nullptr);
  return withStatus(nccl().ncclGetErrorString(status), status) +
         (warning && *warning != '\0' ? std::string(": ") + warning : "");
}

} // namespace

#define DTOPT_BIND(name, ...) library.bind(table.name, #name, describe);

const Driver &driver() {
  static const Driver loaded = [] {
    Library library("DTOPT_CUDA_DRIVER", {"libcuda.so.1"});
    library.require("the NVIDIA driver");
    Driver table;
    auto *describe = describeForDriver;
    DTOPT_DRIVER_FUNCTIONS(DTOPT_BIND)
    return table;
  }();
  return loaded;
}

const Blas &blas() {
  static const Blas loaded = [] {
    // It brings cuBLASLt along.
    Library library("DTOPT_CUBLAS",
                    {"libcublas.so.13", "libcublas.so.12", "libcublas.so.11"});
    library.require("cuBLAS, which matrix products need");
    Blas table{};
    library.bind(table.cublasLtGetStatusString, "cublasLtGetStatusString");
    auto *describe = +[](int status) {
      return withStatus(blas().cublasLtGetStatusString(status), status);
    };
    DTOPT_BLAS_FUNCTIONS(DTOPT_BIND)
    return table;
  }();
  return loaded;
}

const Nccl &nccl() {
  static const Nccl loaded = [] {
    Library library("DTOPT_NCCL", {"libnccl.so.2"});
    library.require("NCCL");
    Nccl table{};
    library.bind(table.ncclGetErrorString, "ncclGetErrorString");
    library.bind(table.ncclGetLastError, "ncclGetLastError");
    auto *describe = describeForNccl;
    DTOPT_NCCL_FUNCTIONS(DTOPT_BIND)
#define DTOPT_ALLOW_PROGRESS(name, ...) table.name.harmless = ncclInProgress;
    DTOPT_NCCL_FUNCTIONS(DTOPT_ALLOW_PROGRESS)
#undef DTOPT_ALLOW_PROGRESS
    int version = 0;
    if (int status = table.ncclGetVersion.unchecked(&version); status != 0)
      fail("ncclGetVersion failed: ",
           withStatus(table.ncclGetErrorString(status), status));
    if (version < kOldestNccl)
      fail("this NCCL has version code ", version, "; dtopt needs 2.14 (",
           kOldestNccl, ") or later");
    return table;
  }();
  return loaded;
}

const Nvtx &nvtx() {
  static const Nvtx loaded = [] {
    Library library("DTOPT_NVTX",
                    {"libnvtx3interop.so.1", "libnvToolsExt.so.1"});
    Nvtx table{};
    library.find(table.nvtxRangePushA, "nvtxRangePushA");
    library.find(table.nvtxRangePop, "nvtxRangePop");
    return table.nvtxRangePushA && table.nvtxRangePop ? table : Nvtx{};
  }();
  return loaded;
}

} // namespace dtopt::runtime::cuda
