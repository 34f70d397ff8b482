/* Captures a step in a CUDA graph before it has ever run, and replays it with
 * changing rates and gradients beside a job that is called directly.
 *
 * usage: dtopt-test-graph LIBRARY */

#include "dtopt-c/Cuda.h"
#include "dtopt-c/Mpi.h"
#include "dtopt-c/Runtime.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSteps = 4, kOverflowStep = 1, kMaxBytes = 1 << 16 };

static dtopt_device *gpu;
static int rank;

static void require(dtopt_error error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", error);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void requireCuda(CUresult status) {
  require(status == CUDA_SUCCESS ? NULL : "the driver refuses");
}

/* Its parameters are bf16, and its gradients bf16 or f32. */
static void writeGradients(dtopt_job *job, int step) {
  static uint16_t halves[kMaxBytes / 2];
  const dtopt_param *param = NULL;
  for (size_t index = 0; (param = dtopt_job_param(job, index)); ++index) {
    size_t count =
        param->tensor.elements * (param->gradient_type == DTOPT_F32 ? 2 : 1);
    for (size_t at = 0; at < count; ++at)
      halves[at] = 0x3c00 + (at * at * (step + 3) + rank) % 0x300;
    if (step == kOverflowStep && rank == 1 && index == 0)
      halves[0] = 0, halves[1] = 0x7f80;
    require(gpu->copy_from_host(gpu->self, param->gradient, halves, 2 * count));
  }
}

static uint64_t digest(dtopt_job *job) {
  static uint16_t halves[kMaxBytes / 2];
  uint64_t sum = 0;
  const dtopt_param *param = NULL;
  for (size_t index = 0; (param = dtopt_job_param(job, index)); ++index) {
    require(gpu->copy_to_host(gpu->self, halves, param->data,
                              2 * param->tensor.elements));
    for (int64_t at = 0; at < param->tensor.elements; ++at)
      sum = sum * 1000003 + halves[at];
  }
  return sum;
}

static void compare(dtopt_job *called, dtopt_job *captured) {
  void *lr = NULL, *norm = NULL;
  require(gpu->allocate(gpu->self, sizeof(float), &lr));
  require(gpu->allocate(gpu->self, sizeof(float), &norm));
  const void *arguments[] = {lr};
  CUstream stream = dtopt_cuda_stream(gpu);
  CUgraph graph = NULL;
  CUgraphExec replay = NULL;
  requireCuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  require(dtopt_job_call(captured, "main", arguments, &norm));
  requireCuda(cuStreamEndCapture(stream, &graph));
  requireCuda(cuGraphInstantiateWithFlags(&replay, graph, 0));

  uint64_t before = digest(called);
  for (int step = 0; step < kSteps; ++step) {
    float rate = 0.1F / (float)(step + 1);
    require(gpu->copy_from_host(gpu->self, lr, &rate, sizeof(rate)));
    writeGradients(called, step);
    writeGradients(captured, step);
    require(dtopt_job_call(called, "main", arguments, &norm));
    requireCuda(cuGraphLaunch(replay, stream));
    uint64_t after = digest(called);
    const char *verdict = digest(captured) == after ? "agrees" : "differs";
    if (rank == 0)
      printf("step %d %s, and the graph %s\n", step,
             after == before ? "is skipped" : "is taken", verdict);
    before = after;
  }
  requireCuda(cuGraphExecDestroy(replay));
  requireCuda(cuGraphDestroy(graph));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  require(library ? NULL : "no library");
  dtopt_communicator *mpi = NULL, *nccl = NULL;
  require(dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi));
  require(dtopt_cuda_create(NULL, &gpu));
  require(dtopt_nccl_create(gpu, dtopt_mpi_rendezvous(mpi), &nccl));
  dtopt_job *jobs[2];
  for (int index = 0; index < 2; ++index)
    require(dtopt_job_create((dtopt_module)dlsym(library, "dtopt_module_setup"),
                             gpu, nccl, -1, &jobs[index]));
  compare(jobs[0], jobs[1]);
  for (int index = 0; index < 2; ++index)
    dtopt_job_destroy(jobs[index]);
  dtopt_nccl_destroy(nccl);
  dtopt_cuda_destroy(gpu);
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
