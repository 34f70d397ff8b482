/* A C program that uses a compiled step on any target. Each rank pulls the
 * weights towards its own number, so together they settle at the mean.
 * docs/dtopt-compile.md has the commands. */

#include "step.h"

#include "dtopt-c/Cpu.h"
#include "dtopt-c/Cuda.h"
#include "dtopt-c/Mpi.h"
#include "dtopt-c/Xpu.h"

#include <stdio.h>
#include <stdlib.h>

enum { kWeights = 1000, kSteps = 100 };

static void require(dtopt_error error) {
  if (!error)
    return;
  fprintf(stderr, "train: %s\n", error);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* Where the entry wants a float: on CUDA, that is the device's memory. */
static float *placeFor(const dtopt_value *value, const dtopt_device *device,
                       float *onHost) {
  void *onDevice = NULL;
  if (!value->is_on_device)
    return onHost;
  require(device->allocate(device->self, sizeof(float), &onDevice));
  require(
      device->copy_from_host(device->self, onDevice, onHost, sizeof(float)));
  return onDevice;
}

static void train(const dtopt_device *device,
                  const dtopt_communicator *communicator) {
  dtopt_job *job = NULL;
  require(dtopt_job_create(dtopt_module_step, device, communicator, -1, &job));
  const dtopt_signature *signature = NULL;
  require(dtopt_job_signature(job, "main", &signature));
  float lr = 0.02F, norm = 0;
  const void *arguments[] = {placeFor(signature->arguments[0], device, &lr)};
  void *results[] = {placeFor(signature->results[0], device, &norm)};

  /* Parameters start as zero. A real model would compute on the device. */
  const dtopt_param *weight = dtopt_job_param(job, 0);
  float values[kWeights] = {0}, gradient[kWeights];
  for (int step = 0; step < kSteps; ++step) {
    for (int index = 0; index < kWeights; ++index)
      gradient[index] = values[index] - (float)communicator->rank;
    require(device->copy_from_host(device->self, weight->gradient, gradient,
                                   sizeof(gradient)));
    require(dtopt_job_call(job, "main", arguments, results));
    require(device->copy_to_host(device->self, values, weight->data,
                                 sizeof(values)));
  }
  printf("rank %d: the weights have settled at %.1f\n", (int)communicator->rank,
         values[0]);

  if (arguments[0] != &lr) {
    device->release(device->self, (void *)arguments[0], sizeof(float));
    device->release(device->self, results[0], sizeof(float));
  }
  dtopt_job_destroy(job);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  dtopt_communicator *mpi = NULL;
  require(dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi));
#if defined(DTOPT_MODULE_STEP_FOR_CUDA)
  dtopt_device *gpu = NULL;
  dtopt_communicator *nccl = NULL;
  require(dtopt_cuda_create(NULL, &gpu));
  require(dtopt_nccl_create(gpu, dtopt_mpi_rendezvous(mpi), &nccl));
  train(gpu, nccl);
  dtopt_nccl_destroy(nccl);
  dtopt_cuda_destroy(gpu);
#elif defined(DTOPT_MODULE_STEP_FOR_XPU)
  dtopt_device *xpu = NULL;
  dtopt_communicator *bkcl = NULL;
  require(dtopt_xpu_create(NULL, &xpu));
  require(dtopt_bkcl_create(xpu, dtopt_mpi_rendezvous(mpi), &bkcl));
  train(xpu, bkcl);
  dtopt_bkcl_destroy(bkcl);
  dtopt_xpu_destroy(xpu);
#else
  train(dtopt_cpu_device(), mpi);
#endif
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
