// The part of NVIDIA's interfaces that dtopt uses, so that it builds without
// the CUDA Toolkit. test/Runtime/cuda-headers.cpp holds it to the real headers.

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

// X(our name, the header's name, value)
#define DTOPT_CUDA_CONSTANTS(X)                                                \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                      \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                                      \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)        \
  X(kProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
  X(kNonBlockingStream, CU_STREAM_NON_BLOCKING, 1)                             \
  X(kTimedEvent, CU_EVENT_DEFAULT, 0)                                          \
  X(kUntimedEvent, CU_EVENT_DISABLE_TIMING, 2)                                 \
  X(kNotCapturing, CU_STREAM_CAPTURE_STATUS_NONE, 0)                           \
  X(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                        \
  X(kBlasF16, CUDA_R_16F, 2)                                                   \
  X(kBlasBf16, CUDA_R_16BF, 14)                                                \
  X(kBlasF32, CUDA_R_32F, 0)                                                   \
  X(kBlasF64, CUDA_R_64F, 1)                                                   \
  X(kSumInF32, CUBLAS_COMPUTE_32F, 68)                                         \
  X(kSumInF64, CUBLAS_COMPUTE_64F, 70)                                         \
  X(kAsStored, CUBLAS_OP_N, 0)                                                 \
  X(kTransposed, CUBLAS_OP_T, 1)                                               \
  X(kOperationOnA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                             \
  X(kOperationOnB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                             \
  X(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                        \
  X(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)              \
  X(kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)               \
  X(kAllowedReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)         \
  X(kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)              \
  X(kAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)              \
  X(kAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)              \
  X(kAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)              \
  X(kWideSums, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                      \
  X(kNcclInProgress, ncclInProgress, 7)                                        \
  X(kNcclI8, ncclInt8, 0)                                                      \
  X(kNcclU8, ncclUint8, 1)                                                     \
  X(kNcclI32, ncclInt32, 2)                                                    \
  X(kNcclI64, ncclInt64, 4)                                                    \
  X(kNcclF16, ncclFloat16, 6)                                                  \
  X(kNcclF32, ncclFloat32, 7)                                                  \
  X(kNcclF64, ncclFloat64, 8)                                                  \
  X(kNcclBf16, ncclBfloat16, 9)                                                \
  X(kNcclSum, ncclSum, 0)                                                      \
  X(kNcclProd, ncclProd, 1)                                                    \
  X(kNcclMax, ncclMax, 2)                                                      \
  X(kNcclMin, ncclMin, 3)

// X(our name, symbol, parameters). Each gives a status, which is 0 on success.
#define DTOPT_DRIVER_FUNCTIONS(X)                                              \
  X(init, cuInit, unsigned)                                                    \
  X(describe, cuGetErrorString, int, const char **)                            \
  X(countDevices, cuDeviceGetCount, int *)                                     \
  X(getDevice, cuDeviceGet, int *, int)                                        \
  X(getAttribute, cuDeviceGetAttribute, int *, int, int)                       \
  X(retainContext, cuDevicePrimaryCtxRetain, Handle *, int)                    \
  X(releaseContext, cuDevicePrimaryCtxRelease_v2, int)                         \
  X(setContext, cuCtxSetCurrent, Handle)                                       \
  X(pushContext, cuCtxPushCurrent_v2, Handle)                                  \
  X(popContext, cuCtxPopCurrent_v2, Handle *)                                  \
  X(getPriorities, cuCtxGetStreamPriorityRange, int *, int *)                  \
  X(allocate, cuMemAlloc_v2, Address *, size_t)                                \
  X(free, cuMemFree_v2, Address)                                               \
  X(fill, cuMemsetD8Async, Address, unsigned char, size_t, Handle)             \
  X(copy, cuMemcpyDtoDAsync_v2, Address, Address, size_t, Handle)              \
  X(copyToHost, cuMemcpyDtoHAsync_v2, void *, Address, size_t, Handle)         \
  X(copyFromHost, cuMemcpyHtoDAsync_v2, Address, const void *, size_t, Handle) \
  X(createStream, cuStreamCreateWithPriority, Handle *, unsigned, int)         \
  X(destroyStream, cuStreamDestroy_v2, Handle)                                 \
  X(awaitStream, cuStreamSynchronize, Handle)                                  \
  X(queryStream, cuStreamQuery, Handle)                                        \
  X(getCaptureStatus, cuStreamIsCapturing, Handle, int *)                      \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, int *)             \
  X(waitInStream, cuStreamWaitEvent, Handle, Handle, unsigned)                 \
  X(createEvent, cuEventCreate, Handle *, unsigned)                            \
  X(destroyEvent, cuEventDestroy_v2, Handle)                                   \
  X(record, cuEventRecord, Handle, Handle)                                     \
  X(queryEvent, cuEventQuery, Handle)                                          \
  X(awaitEvent, cuEventSynchronize, Handle)                                    \
  X(getMilliseconds, cuEventElapsedTime, float *, Handle, Handle)              \
  X(loadModule, cuModuleLoadData, Handle *, const void *)                      \
  X(unloadModule, cuModuleUnload, Handle)                                      \
  X(getFunction, cuModuleGetFunction, Handle *, Handle, const char *)          \
  X(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned,    \
    unsigned, unsigned, unsigned, Handle, void **, void **)

#define DTOPT_BLAS_FUNCTIONS(X)                                                \
  X(create, cublasLtCreate, Handle *)                                          \
  X(destroy, cublasLtDestroy, Handle)                                          \
  X(createProduct, cublasLtMatmulDescCreate, Handle *, int, int)               \
  X(setInProduct, cublasLtMatmulDescSetAttribute, Handle, int, const void *,   \
    size_t)                                                                    \
  X(destroyProduct, cublasLtMatmulDescDestroy, Handle)                         \
  X(createLayout, cublasLtMatrixLayoutCreate, Handle *, int, uint64_t,         \
    uint64_t, int64_t)                                                         \
  X(setInLayout, cublasLtMatrixLayoutSetAttribute, Handle, int, const void *,  \
    size_t)                                                                    \
  X(destroyLayout, cublasLtMatrixLayoutDestroy, Handle)                        \
  X(createPreference, cublasLtMatmulPreferenceCreate, Handle *)                \
  X(prefer, cublasLtMatmulPreferenceSetAttribute, Handle, int, const void *,   \
    size_t)                                                                    \
  X(destroyPreference, cublasLtMatmulPreferenceDestroy, Handle)                \
  X(chooseKernel, cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle,      \
    Handle, Handle, Handle, Handle, int, BlasHeuristic *, int *)               \
  X(multiply, cublasLtMatmul, Handle, Handle, const void *, const void *,      \
    Handle, const void *, Handle, const void *, const void *, Handle, void *,  \
    Handle, const BlasAlgorithm *, void *, size_t, Handle)

#define DTOPT_NCCL_FUNCTIONS(X)                                                \
  X(getVersion, ncclGetVersion, int *)                                         \
  X(makeId, ncclGetUniqueId, NcclId *)                                         \
  X(join, ncclCommInitRankConfig, Handle *, int, NcclId, int, NcclConfig *)    \
  X(finalize, ncclCommFinalize, Handle)                                        \
  X(destroy, ncclCommDestroy, Handle)                                          \
  X(abort, ncclCommAbort, Handle)                                              \
  X(getLateStatus, ncclCommGetAsyncError, Handle, int *)                       \
  X(openGroup, ncclGroupStart, void)                                           \
  X(closeGroup, ncclGroupEnd, void)                                            \
  X(allReduce, ncclAllReduce, const void *, void *, size_t, int, int, Handle,  \
    Handle)                                                                    \
  X(reduce, ncclReduce, const void *, void *, size_t, int, int, int, Handle,   \
    Handle)                                                                    \
  X(broadcast, ncclBroadcast, const void *, void *, size_t, int, int, Handle,  \
    Handle)                                                                    \
  X(allGather, ncclAllGather, const void *, void *, size_t, int, Handle,       \
    Handle)                                                                    \
  X(reduceScatter, ncclReduceScatter, const void *, void *, size_t, int, int,  \
    Handle, Handle)                                                            \
  X(send, ncclSend, const void *, size_t, int, int, Handle, Handle)            \
  X(receive, ncclRecv, void *, size_t, int, int, Handle, Handle)

// NOLINTBEGIN(bugprone-macro-parentheses): a declared name takes none.
#define DTOPT_DEFINE_CONSTANT(name, original, value)                           \
  constexpr int name = (value);
DTOPT_CUDA_CONSTANTS(DTOPT_DEFINE_CONSTANT)
#undef DTOPT_DEFINE_CONSTANT
// NOLINTEND(bugprone-macro-parentheses)

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_API_H
