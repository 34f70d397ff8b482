// Right and wrong uses of the CUDA driver.

#include "CudaRank.h"

#include <cmath>
#include <csignal>
#include <thread>

namespace dtopt::standin::test {

constexpr const char *kPtx = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .entry shift(.param .u64 data, .param .f32 amount) .maxntid 128, 1, 1
{
  .reg .b32 %r<2>;
  .reg .f32 %f<4>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd1, [data];
  ld.param.f32 %f1, [amount];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd2, %r1, 4;
  add.s64 %rd3, %rd1, %rd2;
  ld.global.f32 %f2, [%rd3];
  add.rn.f32 %f3, %f2, %f1;
  st.global.f32 [%rd3], %f3;
  ret;
}
)";

static void shift(float *data, unsigned count, float amount, CUstream stream) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  OK(cuModuleLoadData(&module, kPtx));
  OK(cuModuleGetFunction(&function, module, "shift"));
  void *arguments[] = {static_cast<void *>(&data), &amount};
  OK(cuLaunchKernel(function, 1, 1, 1, count, 1, 1, 0, stream, arguments,
                    nullptr));
}

static void beginCapture(CudaRank &r) {
  OK(cuStreamBeginCapture(r.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static CUresult endCapture(CudaRank &r, CUgraphExec *executable = nullptr) {
  CUgraph graph = nullptr;
  CUresult status = cuStreamEndCapture(r.stream, &graph);
  if (executable) {
    OK(cuGraphInstantiateWithFlags(executable, graph, 0));
    OK(cuGraphDestroy(graph));
  }
  return status;
}

static void lazy(CudaRank &r) {
  EXPECT(r.at(r.a) % 256 == 0 && std::isnan(r.download(r.a, 1)[0]));
  float value = 3, copy = 0;
  OK(cuMemcpyHtoDAsync(r.at(r.a), &value, 4, r.other));
  value = 4;
  OK(cuMemcpyDtoHAsync(&copy, r.at(r.a), 4, r.other));
  r.finish();
  EXPECT(copy == 0);
  EXPECT(cuStreamQuery(r.other) == CUDA_ERROR_NOT_READY);
  OK(cuStreamQuery(r.other));
  EXPECT(copy == 3);
  r.clear(r.a, r.stream);

  float milliseconds = -1;
  OK(cuEventRecord(r.event, r.stream));
  EXPECT(cuEventElapsedTime(&milliseconds, r.event, r.event) ==
         CUDA_ERROR_NOT_READY);
  OK(cuEventSynchronize(r.event));
  OK(cuEventElapsedTime(&milliseconds, r.event, r.event));
  EXPECT(milliseconds == 0);

  OK(cuMemcpyDtoHAsync(&copy, r.at(r.a), 4, r.other));
  OK(cuMemFree(r.at(r.a)));
  EXPECT(copy == 0);
  std::thread([&] {
    EXPECT(cuStreamSynchronize(r.stream) == CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

static void ordered(CudaRank &r) {
  r.upload(r.a, {1, 2});
  r.order(r.stream, r.other);
  shift(r.a, 2, 10, r.other);
  OK(cuStreamSynchronize(r.other));
  r.download(r.a, 2);
}

static void graph(CudaRank &r) {
  r.upload(r.a, {1, 2});
  CUgraphExec executable = nullptr;
  beginCapture(r);
  r.order(r.stream, r.other);
  shift(r.a, 1, 10, r.stream);
  shift(r.a + 1, 1, 20, r.other);
  r.order(r.other, r.stream);
  OK(endCapture(r, &executable));
  EXPECT(r.holds(r.a, {1, 2}));
  OK(cuGraphLaunch(executable, r.stream));
  OK(cuGraphLaunch(executable, r.stream));
  EXPECT(r.holds(r.a, {21, 42}));
  OK(cuGraphExecDestroy(executable));
}

static void captureRules(CudaRank &r) {
  auto expectRefusal = [&](CUresult refusal, const auto &attempt) {
    beginCapture(r);
    EXPECT(attempt() == refusal);
    EXPECT(endCapture(r) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  };
  CUdeviceptr memory = 0;
  CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  expectRefusal(unsupported, [&] { return cuStreamSynchronize(r.stream); });
  expectRefusal(unsupported, [&] { return cuMemAlloc(&memory, 4); });
  expectRefusal(unsupported, [&] { return cuMemFree(r.at(r.a)); });
  OK(cuEventRecord(r.event, r.other));
  expectRefusal(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                [&] { return cuStreamWaitEvent(r.stream, r.event, 0); });

  beginCapture(r);
  r.order(r.stream, r.other);
  r.clear(r.a, r.other);
  EXPECT(endCapture(r) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT(cuEventSynchronize(r.event) == CUDA_ERROR_CAPTURED_EVENT);
}

static void raceInGraph(CudaRank &r) {
  CUgraphExec executable = nullptr;
  beginCapture(r);
  r.order(r.stream, r.other);
  r.clear(r.a, r.stream);
  r.clear(r.a, r.other);
  r.order(r.other, r.stream);
  OK(endCapture(r, &executable));
  OK(cuGraphLaunch(executable, r.stream));
  r.finish();
}

/// The host sees the first stream finish, but only after it fed the second.
static void lateSynchronization(CudaRank &r) {
  r.clear(r.a, r.stream);
  r.clear(r.a + 3, r.other);
  r.finish();
  OK(cuStreamSynchronize(r.other));
}

Scenarios<CudaRank> driverScenarios() {
  return {
      {"lazy", lazy},
      {"ordered", ordered},
      {"graph", graph},
      {"capture-rules", captureRules},
      {"race-in-graph", raceInGraph},
      {"late-synchronization", lateSynchronization},
      {"host-access", [](CudaRank &r) { EXPECT(*r.a == 0); }},
      {"other-fault", [](CudaRank &) { std::raise(SIGSEGV); }},
      {"overrun", [](CudaRank &r) { r.clear(r.a + 1, r.stream, r.kCapacity); }},
      {"host-pointer",
       [](CudaRank &r) { r.clear(Floats(4).data(), r.stream); }},
      {"freed",
       [](CudaRank &r) {
         OK(cuMemFree(r.at(r.a)));
         r.clear(r.a, r.stream);
       }},
      {"foreign-stream",
       [](CudaRank &r) {
         r.use(1);
         r.finish();
       }},
      {"foreign-memory",
       [](CudaRank &r) {
         r.use(1);
         r.clear(r.a, nullptr);
       }},
      {"large-block", [](CudaRank &r) { shift(r.a, 256, 1, r.stream); }},
      {"kernel-overrun",
       [](CudaRank &r) {
         shift(r.a, r.kCapacity + 1, 1, r.stream);
         r.finish();
       }},
  };
}

} // namespace dtopt::standin::test
