// The driver's functions that load PTX and launch its kernels.

#include "Cuda/Capture.h"
#include "Ptx/Ptx.h"

#include <algorithm>
#include <cstdio>

using namespace dtopt;
using namespace dtopt::standin;
using namespace dtopt::standin::cuda;

namespace {

using Parameters = std::vector<std::vector<std::byte>>;

struct Module {
  static constexpr const char *kName = "module";
  std::shared_ptr<const ptx::Module> code;
};

struct Function {
  static constexpr const char *kName = "function";

  void requireLoaded() const {
    if (module.expired())
      fail("launch of ", kernel.name(), ", whose module was unloaded");
  }

  ptx::Kernel kernel;
  std::weak_ptr<const ptx::Module> module;
};

class KernelMemory : public ptx::Memory {
public:
  KernelMemory(int device, Accesses &accesses)
      : device(device), accesses(accesses) {}

  Block find(uint64_t address) override {
    // Small blocks, so that what is touched has hardly any gaps.
    if (constexpr uint64_t kLine = 256; takesHostMemory())
      return {address / kLine * kLine, kLine,
              bytesAt(address / kLine * kLine, kLine)};
    Allocation &allocation = allocationAt(address, device);
    return {allocation.begin, allocation.size, allocation.bytes.data()};
  }
  void touched(uint64_t begin, uint64_t end, bool isWrite) override {
    accesses.push_back({begin, end - begin, isWrite});
  }

private:
  int device;
  Accesses &accesses;
};

uint64_t kernelBytes = 0;

/// A cache serves a launch's further reads of a byte, and its further writes.
void countBytes(Accesses accesses) {
  std::ranges::sort(accesses, {}, &Access::begin);
  std::array<Address, 2> countedUpTo = {};
  for (const Access &access : accesses) {
    Address &done = countedUpTo[access.isWrite ? 1 : 0];
    Address first = std::max(done, access.begin);
    done = std::max(first, access.end());
    kernelBytes += done - first;
  }
}

struct Launch {
  void checkLimits() const {
    constexpr ptx::Extent largestGrid{0x7fffffff, 65535, 65535};
    constexpr ptx::Extent largestBlock{1024, 1024, 64};
    for (int i = 0; i < 3; ++i)
      if (!grid[i] || grid[i] > largestGrid[i] || !block[i] ||
          block[i] > largestBlock[i])
        fail("launch with an empty or too large grid or block");
    uint32_t threads = block[0] * block[1] * block[2];
    uint32_t stated = function.kernel.maxThreads();
    if (threads > 1024 || (stated && threads > stated))
      fail("launch with too many threads in a block");
  }

  bool operator()(Accesses &accesses) const {
    KernelMemory memory(device, accesses);
    try {
      function.kernel.run(grid, block, parameters, memory);
    } catch (const std::exception &fault) {
      fail(fault.what());
    }
    countBytes(accesses);
    return true;
  }

  Function function;
  ptx::Extent grid, block;
  Parameters parameters;
  int device = currentDevice();
};

std::string describe(ptx::Extent extent) {
  return text(extent[0], ',', extent[1], ',', extent[2]);
}

CUresult load(CUmodule *module, const void *image, char *log, size_t logSize) {
  try {
    all<Module>().add(module, {std::make_shared<const ptx::Module>(
                                  static_cast<const char *>(image))});
    return CUDA_SUCCESS;
  } catch (const std::exception &fault) {
    if (log && logSize)
      std::snprintf(log, logSize, "%s", fault.what());
    else
      std::fprintf(stderr, "stand-in: %s\n", fault.what());
    return CUDA_ERROR_INVALID_PTX;
  }
}

} // namespace

/// What all kernels so far have read and written. No driver has this.
extern "C" uint64_t standInKernelBytes() { return kernelBytes; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return callInContext(__func__, "",
                       [&] { return load(module, image, nullptr, 0); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image,
                            unsigned optionCount, CUjit_option *options,
                            void **values) {
  return callInContext(__func__, "", [&] {
    std::map<CUjit_option, void *> given;
    for (unsigned i = 0; i < optionCount; ++i)
      given[options[i]] = values[i];
    return load(module, image,
                static_cast<char *>(given[CU_JIT_ERROR_LOG_BUFFER]),
                addressOf(given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]));
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return callInContext(__func__, "", [&] {
    if (CUresult error = refuseInCapture())
      return error;
    all<Module>().remove(module);
    synchronizeDevice(currentDevice());
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  return callInContext(__func__, text("name=", name), [&] {
    const auto &code = all<Module>()[module].code;
    const ptx::Kernel *kernel = code->find(name);
    if (!kernel)
      return CUDA_ERROR_NOT_FOUND;
    all<Function>().add(function, {*kernel, code});
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **arguments, void **extra) {
  ptx::Extent grid{gridX, gridY, gridZ}, block{blockX, blockY, blockZ};
  auto describeCall = [&] {
    bool canLookUp = contextStatus() == CUDA_SUCCESS;
    return text(
        "name=", canLookUp ? all<Function>()[function].kernel.name() : "?",
        " grid=", describe(grid), " block=", describe(block), ' ',
        cuda::describe(stream));
  };
  return call(__func__, describeCall, CUDA_ERROR_UNKNOWN, [&] {
    if (CUresult error = contextStatus())
      return error;
    if (sharedBytes || extra)
      fail("unsupported: dynamic shared memory or packed kernel arguments");
    Launch launch{all<Function>()[function], grid, block};
    launch.function.requireLoaded();
    launch.checkLimits();
    for (size_t size : launch.function.kernel.parameterSizes()) {
      const auto *value = static_cast<const std::byte *>(*arguments++);
      launch.parameters.emplace_back(value, value + size);
    }
    auto issue = [launch]() -> Step {
      launch.function.requireLoaded();
      return launch;
    };
    return submit(Stream::of(stream), {{}, issue});
  });
}
