// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The part of NVIDIA's interfaces that dtopt uses, so that it builds without
// the CUDA Toolkit. test/Runtime/cuda-headers.cpp compares it with the real
// headers.

#ifndef DTOPT_LIB_RUNTIME_CUDA_API_H
#define DTOPT_LIB_RUNTIME_CUDA_API_H

#include <cstddef>
#include <cstdint>

namespace dtopt::runtime::cuda {

/// A context, stream, event, module, function or communicator.
using Handle = void *;
using Address = unsigned long long;
struct NcclId {
  char bytes[128];
};

struct BlasAlgorithm {
  uint64_t data[8];
};
struct BlasHeuristic {
  BlasAlgorithm algorithm;
  uint64_t rest[4];
};

/// NCCL 2.14's form, which later versions complete with their defaults.
struct NcclConfig {
  size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef, version = 21400;
  int blocking = 0;
};

// X(name, value)
#define DTOPT_CUDA_CONSTANTS(X)                                                \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                 \
  X(CUDA_ERROR_NOT_READY, 600)                                                 \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                          \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                              \
  X(CU_STREAM_NON_BLOCKING, 1)                                                 \
  X(CU_EVENT_DEFAULT, 0)                                                       \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                          \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                         \
  X(CUDA_R_16F, 2)                                                             \
  X(CUDA_R_16BF, 14)                                                           \
  X(CUDA_R_32F, 0)                                                             \
  X(CUDA_R_64F, 1)                                                             \
  X(CUBLAS_COMPUTE_32F, 68)                                                    \
  X(CUBLAS_COMPUTE_64F, 70)                                                    \
  X(CUBLAS_OP_N, 0)                                                            \
  X(CUBLAS_OP_T, 1)                                                            \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                            \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                            \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                     \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                            \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                               \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                             \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)                             \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                 \
  X(ncclInProgress, 7)                                                         \
  X(ncclInt8, 0)                                                               \
  X(ncclUint8, 1)                                                              \
  X(ncclInt32, 2)                                                              \
  X(ncclInt64, 4)                                                              \
  X(ncclFloat16, 6)                                                            \
  X(ncclFloat32, 7)                                                            \
  X(ncclFloat64, 8)                                                            \
  X(ncclBfloat16, 9)                                                           \
  X(ncclSum, 0)                                                                \
  X(ncclProd, 1)                                                               \
  X(ncclMax, 2)                                                                \
  X(ncclMin, 3)

// X(symbol, parameters). Each returns a status, which is 0 on success.
#define DTOPT_DRIVER_FUNCTIONS(X)                                              \
  X(cuInit, unsigned)                                                          \
  X(cuGetErrorString, int, const char **)                                      \
  X(cuDeviceGetCount, int *)                                                   \
  X(cuDeviceGet, int *, int)                                                   \
  X(cuDeviceGetAttribute, int *, int, int)                                     \
  X(cuDevicePrimaryCtxRetain, Handle *, int)                                   \
  X(cuDevicePrimaryCtxRelease_v2, int)                                         \
  X(cuCtxSetCurrent, Handle)                                                   \
  X(cuCtxPushCurrent_v2, Handle)                                               \
  X(cuCtxPopCurrent_v2, Handle *)                                              \
  X(cuCtxGetStreamPriorityRange, int *, int *)                                 \
  X(cuMemAlloc_v2, Address *, size_t)                                          \
  X(cuMemFree_v2, Address)                                                     \
  X(cuMemsetD8Async, Address, unsigned char, size_t, Handle)                   \
  X(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle)                    \
  X(cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle)                     \
  X(cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle)               \
  X(cuStreamCreateWithPriority, Handle *, unsigned, int)                       \
  X(cuStreamDestroy_v2, Handle)                                                \
  X(cuStreamSynchronize, Handle)                                               \
  X(cuStreamQuery, Handle)                                                     \
  X(cuStreamIsCapturing, Handle, int *)                                        \
  X(cuThreadExchangeStreamCaptureMode, int *)                                  \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                               \
  X(cuEventCreate, Handle *, unsigned)                                         \
  X(cuEventDestroy_v2, Handle)                                                 \
  X(cuEventRecord, Handle, Handle)                                             \
  X(cuEventQuery, Handle)                                                      \
  X(cuEventSynchronize, Handle)                                                \
  X(cuEventElapsedTime, float *, Handle, Handle)                               \
  X(cuModuleLoadData, Handle *, const void *)                                  \
  X(cuModuleUnload, Handle)                                                    \
  X(cuModuleGetFunction, Handle *, Handle, const char *)                       \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, unsigned, Handle, void **, void **)

#define DTOPT_BLAS_FUNCTIONS(X)                                                \
  X(cublasLtCreate, Handle *)                                                  \
  X(cublasLtDestroy, Handle)                                                   \
  X(cublasLtMatmulDescCreate, Handle *, int, int)                              \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void *, size_t)         \
  X(cublasLtMatmulDescDestroy, Handle)                                         \
  X(cublasLtMatrixLayoutCreate, Handle *, int, uint64_t, uint64_t, int64_t)    \
  X(cublasLtMatrixLayoutSetAttribute, Handle, int, const void *, size_t)       \
  X(cublasLtMatrixLayoutDestroy, Handle)                                       \
  X(cublasLtMatmulPreferenceCreate, Handle *)                                  \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void *, size_t)   \
  X(cublasLtMatmulPreferenceDestroy, Handle)                                   \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle,    \
    Handle, Handle, int, BlasHeuristic *, int *)                               \
  X(cublasLtMatmul, Handle, Handle, const void *, const void *, Handle,        \
    const void *, Handle, const void *, const void *, Handle, void *, Handle,  \
    const BlasAlgorithm *, void *, size_t, Handle)

#define DTOPT_NCCL_FUNCTIONS(X)                                                \
  X(ncclGetVersion, int *)                                                     \
  X(ncclGetUniqueId, NcclId *)                                                 \
  X(ncclCommInitRankConfig, Handle *, int, NcclId, int, NcclConfig *)          \
  X(ncclCommFinalize, Handle)                                                  \
  X(ncclCommDestroy, Handle)                                                   \
  X(ncclCommAbort, Handle)                                                     \
  X(ncclCommGetAsyncError, Handle, int *)                                      \
  X(ncclGroupStart, void)                                                      \
  X(ncclGroupEnd, void)                                                        \
  X(ncclAllReduce, const void *, void *, size_t, int, int, Handle, Handle)     \
  X(ncclReduce, const void *, void *, size_t, int, int, int, Handle, Handle)   \
  X(ncclBroadcast, const void *, void *, size_t, int, int, Handle, Handle)     \
  X(ncclAllGather, const void *, void *, size_t, int, Handle, Handle)          \
  X(ncclReduceScatter, const void *, void *, size_t, int, int, Handle, Handle) \
  X(ncclSend, const void *, size_t, int, int, Handle, Handle)                  \
  X(ncclRecv, void *, size_t, int, int, Handle, Handle)

// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
#define DTOPT_DEFINE_CONSTANT(name, value) constexpr int name = (value);
DTOPT_CUDA_CONSTANTS(DTOPT_DEFINE_CONSTANT)
#undef DTOPT_DEFINE_CONSTANT
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_API_H
