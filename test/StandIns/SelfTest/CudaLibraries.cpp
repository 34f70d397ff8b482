// Right and wrong uses of cuBLAS, NCCL and NVTX.

#include "CudaRank.h"

#include <cmath>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace dtopt::standin::test {

/// Two 16-bit values in the place of a float.
static float pair(uint32_t first, uint32_t second) {
  return std::bit_cast<float>(first | second << 16);
}

/// c = 2 * transpose(a) * b, for two pairs of 2 x 2 matrices.
static void multiply(CudaRank &r, float *c, int lda, cudaDataType input,
                     cudaDataType output = CUDA_R_32F) {
  cublasLtHandle_t blas = nullptr;
  OK(cublasLtCreate(&blas));
  cublasLtMatmulDesc_t product = nullptr;
  OK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  int32_t operation = CUBLAS_OP_T, batch = 2;
  OK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA,
                                    &operation, sizeof(operation)));
  auto layoutOf = [&](cudaDataType type, int leading, int64_t stride) {
    cublasLtMatrixLayout_t layout = nullptr;
    OK(cublasLtMatrixLayoutCreate(&layout, type, 2, 2, leading));
    OK(cublasLtMatrixLayoutSetAttribute(
        layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)));
    OK(cublasLtMatrixLayoutSetAttribute(
        layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
        sizeof(stride)));
    return layout;
  };
  float alpha = 2, beta = 0;
  cublasLtMatrixLayout_t result = layoutOf(output, 2, 4);
  OK(cublasLtMatmul(blas, product, &alpha, r.a, layoutOf(input, lda, 0), r.b,
                    layoutOf(input, 2, 4), &beta, c, result, c, result, nullptr,
                    nullptr, 0, r.stream));
}

static void gemm(CudaRank &r) {
  r.upload(r.a, {1, 2, NAN, 3, 4});
  r.upload(r.b, {1, 0, 0, 1, 1, 1, 0, 2});
  multiply(r, r.c, 3, CUDA_R_32F);
  EXPECT(r.holds(r.c, {2, 6, 4, 8, 6, 14, 8, 16}));

  constexpr uint32_t one = 0x3c00, two = 0x4000, four = 0x4400;
  r.upload(r.a, {pair(one, 0), pair(two, one)});
  r.upload(r.b, {pair(one, 0), pair(0, two), 0, 0});
  multiply(r, r.c, 2, CUDA_R_16F, CUDA_R_16F);
  EXPECT(r.holds(r.c, {pair(two, four), pair(0, four), 0, 0}));
}

/// For three ranks.
static void collectives(CudaRank &r) {
  auto k = static_cast<float>(r.rank);
  r.upload(r.a, {k, k + 1, k + 2});
  OK(ncclAllReduce(r.a, r.b, 2, ncclFloat, ncclSum, r.comm(), r.stream));
  EXPECT(r.holds(r.b, {3, 6}));
  OK(ncclReduce(r.a + 2, r.rank == 1 ? r.b : nullptr, 1, ncclFloat, ncclProd, 1,
                r.comm(), r.stream));
  OK(ncclBroadcast(r.b, r.b, 1, ncclFloat, 1, r.comm(), r.stream));
  EXPECT(r.holds(r.b, {24}));

  OK(ncclGroupStart());
  for (int peer = 0; peer < r.ranks; ++peer) {
    OK(ncclSend(r.a + peer, 1, ncclFloat, peer, r.comm(), r.stream));
    OK(ncclRecv(r.c + 2 - peer, 1, ncclFloat, peer, r.comm(), r.stream));
  }
  OK(ncclGroupEnd());
  EXPECT(r.holds(r.c, {k + 2, k + 1, k}));

  float *own = r.a + r.rank;
  OK(ncclReduceScatter(r.a, own, 1, ncclFloat, ncclSum, r.comm(), r.stream));
  OK(ncclAllGather(own, r.a, 1, ncclFloat, r.comm(), r.stream));
  EXPECT(r.holds(r.a, {3, 6, 9}));

  r.upload(r.a, {r.rank == 0 ? NAN : k});
  if (r.rank == 0)
    OK(ncclAllReduce(r.a, r.a, 0, ncclFloat, ncclSum, r.comm(), r.stream));
  OK(ncclAllReduce(r.a, r.a, 1, ncclFloat, ncclMin, r.comm(), r.stream));
  EXPECT(r.holds(r.a, {1}));

  // In bf16, 256 + 1 + 1 is 256, and the mean of 5, 0 and 0 rounds up.
  r.upload(r.a, {pair(r.rank ? 0x3f80 : 0x4380, r.rank ? 0 : 0x40a0)});
  OK(ncclAllReduce(r.a, r.b, 2, ncclBfloat16, ncclSum, r.comm(), r.stream));
  EXPECT(r.holds(r.b, {pair(0x4380, 0x40a0)}));
  OK(ncclAllReduce(r.a, r.b, 2, ncclBfloat16, ncclAvg, r.comm(), r.stream));
  EXPECT(std::bit_cast<uint32_t>(r.download(r.b, 1)[0]) >> 16 == 0x3fd6);
  OK(ncclCommDestroy(r.comm()));
}

static void sum(CudaRank &r, float *data, CUstream stream, size_t count = 1) {
  OK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, r.comm(), stream));
}

/// Each rank waits first for what the other has on its second stream.
static void twoStreams(CudaRank &r) {
  r.upload(r.a, {1, 2});
  r.finish();
  sum(r, r.a, r.rank ? r.stream : r.other);
  sum(r, r.a + 1, r.rank ? r.other : r.stream);
  r.finish();
  OK(cuStreamSynchronize(r.other));
  EXPECT(r.holds(r.a, {2, 4}));
}

static void replay(CudaRank &r, size_t countBefore) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  r.upload(r.a, {1});
  sum(r, r.a, r.stream, countBefore);
  OK(cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  sum(r, r.a, r.stream);
  OK(cuStreamEndCapture(r.stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphLaunch(executable, r.stream));
  OK(cuGraphLaunch(executable, r.stream));
  EXPECT(r.holds(r.a, {8}));
}

static void trade(CudaRank &r, bool isGrouped) {
  if (isGrouped)
    OK(ncclGroupStart());
  for (bool sends : {r.rank == 0, r.rank != 0})
    OK(sends ? ncclSend(r.a, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream)
             : ncclRecv(r.b, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  if (isGrouped)
    OK(ncclGroupEnd());
  r.finish();
}

static void unequalHandshakes(CudaRank &r) {
  r.comm();
  trade(r, r.rank == 0);
}

/// The second communicator works on `stream`.
static void sumOnBoth(CudaRank &r, CUstream stream, bool isGrouped) {
  ncclUniqueId id{};
  OK(ncclGetUniqueId(&id));
  OK(cuMemcpyHtoDAsync(CudaRank::at(r.c), &id, sizeof(id), r.stream));
  OK(ncclBroadcast(r.c, r.c, sizeof(id), ncclChar, 0, r.comm(), r.stream));
  OK(cuMemcpyDtoHAsync(&id, CudaRank::at(r.c), sizeof(id), r.stream));
  r.finish();
  ncclComm_t second = nullptr;
  OK(ncclCommInitRank(&second, r.ranks, id, r.rank));
  if (isGrouped)
    OK(ncclGroupStart());
  sum(r, r.a, r.stream);
  OK(ncclAllReduce(r.b, r.b, 1, ncclFloat, ncclSum, second, stream));
  if (isGrouped)
    OK(ncclGroupEnd());
  r.finish();
  OK(cuStreamSynchronize(stream));
}

static void abortPending(CudaRank &r) {
  trade(r, /*isGrouped=*/true);
  OK(ncclRecv(r.a, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  for (int poll = 0; poll < 5; ++poll)
    EXPECT(cuStreamQuery(r.stream) == CUDA_ERROR_NOT_READY);
  OK(ncclCommAbort(r.comm()));
  r.finish();
}

static void sendsFirst(CudaRank &r) {
  trade(r, /*isGrouped=*/true);
  OK(ncclSend(r.a, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  OK(ncclRecv(r.b, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  r.finish();
}

/// Rank 0's second send waits for its receive, which rank 1 sends last.
static void secondMessage(CudaRank &r) {
  trade(r, /*isGrouped=*/true);
  OK(ncclGroupStart());
  for (float *data : {r.a, r.b})
    OK(r.rank ? ncclRecv(data, 1, ncclFloat, 0, r.comm(), r.stream)
              : ncclSend(data, 1, ncclFloat, 1, r.comm(), r.stream));
  if (r.rank == 0)
    OK(ncclRecv(r.c, 1, ncclFloat, 1, r.comm(), r.stream));
  OK(ncclGroupEnd());
  if (r.rank == 1)
    OK(ncclSend(r.c, 1, ncclFloat, 0, r.comm(), r.stream));
  r.finish();
}

static void unequalGroups(CudaRank &r) {
  if (r.rank == 0)
    OK(ncclGroupStart());
  sum(r, r.a, r.stream);
  sum(r, r.b, r.stream);
  if (r.rank == 0)
    OK(ncclGroupEnd());
  r.finish();
}

static void exchangeInPlace(CudaRank &r) {
  OK(ncclGroupStart());
  OK(ncclSend(r.a, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  OK(ncclRecv(r.a, 1, ncclFloat, 1 - r.rank, r.comm(), r.stream));
  OK(ncclGroupEnd());
}

Scenarios<CudaRank> libraryScenarios() {
  return {
      {"gemm", gemm},
      {"gemm-in-place", [](CudaRank &r) { multiply(r, r.b, 2, CUDA_R_32F); }},
      {"gemm-leading", [](CudaRank &r) { multiply(r, r.c, 1, CUDA_R_32F); }},
      {"gemm-types",
       [](CudaRank &r) { multiply(r, r.c, 2, CUDA_R_16F, CUDA_R_16BF); }},
      {"collectives", collectives},
      {"two-streams", twoStreams},
      {"replay", [](CudaRank &r) { replay(r, 1); }},
      {"connect-in-capture", [](CudaRank &r) { replay(r, 8); }},
      {"unequal-handshakes", unequalHandshakes},
      {"connect-in-turn",
       [](CudaRank &r) { sumOnBoth(r, r.stream, r.rank == 0); }},
      {"one-order", [](CudaRank &r) { sumOnBoth(r, r.stream, false); }},
      {"no-order", [](CudaRank &r) { sumOnBoth(r, r.other, false); }},
      {"abort", abortPending},
      {"sends-first", sendsFirst},
      {"second-message", secondMessage},
      {"unequal-groups", unequalGroups},
      {"exchange-in-place", exchangeInPlace},
      {"unequal-counts",
       [](CudaRank &r) {
         sum(r, r.a, r.stream, r.rank + 1);
         r.finish();
       }},
      {"unequal-types",
       [](CudaRank &r) {
         OK(r.rank ? ncclSend(r.a, 1, ncclFloat, 0, r.comm(), r.stream)
                   : ncclRecv(r.a, 1, ncclInt32, 1, r.comm(), r.stream));
         r.finish();
       }},
      {"gather-from-start",
       [](CudaRank &r) {
         OK(ncclAllGather(r.a, r.a, 1, ncclFloat, r.comm(), r.stream));
       }},
      {"lone-self-send",
       [](CudaRank &r) {
         OK(ncclSend(r.a, 1, ncclFloat, 0, r.comm(), r.stream));
       }},
      {"one-device",
       [](CudaRank &r) {
         r.use(0);
         r.comm();
       }},
      {"one-device-two-hosts",
       [](CudaRank &r) {
         setenv("NCCL_HOSTID", r.rank ? "a" : "b", 1);
         r.use(0);
         r.comm();
       }},
      {"open-range", [](CudaRank &) { nvtxRangePushA("step"); }},
      {"no-range", [](CudaRank &) { nvtxRangePop(); }},
  };
}

} // namespace dtopt::standin::test
