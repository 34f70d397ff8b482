// Compiles only if dtopt's own declarations of NVIDIA's interfaces agree with
// the real headers.

#include "Cuda/Api.h"

#include <cublasLt.h>
#include <cuda.h>
#include <nccl.h>
#include <type_traits>

// The header maps this name to a newer function, which older drivers lack.
#undef cuEventElapsedTime
extern "C" decltype(cuEventElapsedTime_v2) cuEventElapsedTime;

namespace dtopt::runtime::cuda {

template <typename Ours, typename Theirs>
constexpr bool isPassedAlike() {
  if constexpr (std::is_enum_v<Theirs>)
    return std::is_same_v<Ours, int> && sizeof(Theirs) == sizeof(int);
  else if constexpr (std::is_same_v<Ours, Handle>)
    return std::is_pointer_v<Theirs>;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return isPassedAlike<std::remove_pointer_t<Ours>,
                         std::remove_pointer_t<Theirs>>();
  else if constexpr (std::is_same_v<Ours, NcclId> ||
                     std::is_same_v<Ours, const BlasAlgorithm> ||
                     std::is_same_v<Ours, BlasHeuristic>)
    return std::is_class_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
  else if constexpr (std::is_same_v<Ours, NcclConfig>)
    return std::is_same_v<Theirs, ncclConfig_t>;
  else
    return std::is_same_v<Ours, Theirs>;
}

template <typename Ours, typename Theirs>
constexpr bool kAgree = false;
template <typename... Ours, typename Status, typename... Theirs>
constexpr bool kAgree<int(Ours...), Status(Theirs...)> =
    isPassedAlike<int, Status>() && (isPassedAlike<Ours, Theirs>() && ...);

#define CHECK_CONSTANT(name, value) static_assert(cuda::name == ::name);
DTOPT_CUDA_CONSTANTS(CHECK_CONSTANT)

#define CHECK_FUNCTION(name, ...)                                              \
  static_assert(kAgree<int(__VA_ARGS__), decltype(::name)>);
DTOPT_DRIVER_FUNCTIONS(CHECK_FUNCTION)
DTOPT_BLAS_FUNCTIONS(CHECK_FUNCTION)
DTOPT_NCCL_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_FIELD(name)                                                      \
  static_assert(offsetof(NcclConfig, name) == offsetof(ncclConfig_t, name) &&  \
                sizeof(NcclConfig::name) == sizeof(ncclConfig_t::name));
CHECK_FIELD(size)
CHECK_FIELD(magic)
CHECK_FIELD(version)
CHECK_FIELD(blocking)
static_assert(offsetof(cublasLtMatmulHeuristicResult_t, algo) == 0);
constexpr ncclConfig_t kTheirConfig = NCCL_CONFIG_INITIALIZER;
static_assert(NcclConfig().magic == kTheirConfig.magic);

static_assert(CUDA_SUCCESS == 0 && CUBLAS_STATUS_SUCCESS == 0 &&
              ncclSuccess == 0);
static_assert(!kAgree<int(Handle, int), CUresult(CUstream, size_t)>);

} // namespace dtopt::runtime::cuda
