#include "step.h"

#include "dtopt-c/Cpu.h"
#include "dtopt-c/Mpi.h"

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  dtopt_communicator *communicator = NULL;
  dtopt_job *job = NULL;
  float lr = 0.1F;
#include "block.inc"
  int64_t steps = 0;
  dtopt_job_step_counts(job, &steps);
  dtopt_job_destroy(job);
  dtopt_mpi_destroy(communicator);
  MPI_Finalize();
  return steps != 1;
}
