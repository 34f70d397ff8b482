/* A host in C whose device and communicator log what is asked of them.
 *
 * usage: dtopt-test-host LIBRARY DEVICE_ORDINAL [PROGRAM]... */

#include "dtopt-c/Cpu.h"
#include "dtopt-c/Mpi.h"
#include "dtopt-c/Runtime.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static dtopt_communicator *mpi;
static FILE *journal;

static dtopt_error logSelect(void *self, int64_t ordinal) {
  fprintf(journal, "select %" PRId64 "\n", ordinal);
  return dtopt_cpu_device()->select(self, ordinal);
}

static dtopt_error logAllocate(void *self, size_t bytes, void **memory) {
  fprintf(journal, "allocate %zu\n", bytes);
  if (getenv("REFUSE_ALLOCATIONS"))
    return "the device is full";
  return dtopt_cpu_device()->allocate(self, bytes, memory);
}

static dtopt_error logLaunch(void *self, const dtopt_launch *launch) {
  fprintf(journal, "launch\n");
  return dtopt_cpu_device()->launch(self, launch);
}

static dtopt_error logCreateGroup(void *self, const int64_t *ranks,
                                  size_t count, int uses, void **group) {
  fprintf(journal, "group of %zu\n", count);
  return mpi->create_group(self, ranks, count, uses, group);
}

static dtopt_error logReduce(void *self, const dtopt_exchange *exchange,
                             void **request) {
  fprintf(journal, "reduce %zu segments\n", exchange->segment_count);
  return mpi->reduce_to_owners(self, exchange, request);
}

static void run(dtopt_job *job, char **programs) {
  fprintf(journal, "memory %zu\n", dtopt_job_memory(job));
  const dtopt_param *first = dtopt_job_param(job, 0), *param = first;
  for (size_t index = 1; param; param = dtopt_job_param(job, index++))
    if (param->data && param->gradient)
      fprintf(journal, "%s at %td, its gradient at %td\n", param->name,
              (char *)param->data - (char *)first->data,
              (char *)param->gradient - (char *)first->gradient);
  const int64_t seven = 7;
  const void *arguments[] = {&seven};
  for (; *programs; ++programs) {
    dtopt_error error = dtopt_job_call(job, *programs, arguments, NULL);
    fprintf(journal, "%s: %s\n", *programs, error ? error : "done");
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  void *library = argc > 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library || dtopt_abi_version() != DTOPT_ABI_VERSION ||
      dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi))
    return EXIT_FAILURE;
  journal = mpi->rank == mpi->world_size - 1 ? stdout : tmpfile();

  dtopt_device device = *dtopt_cpu_device();
  device.select = logSelect;
  device.allocate = logAllocate;
  device.launch = logLaunch;
  dtopt_communicator communicator = *mpi;
  communicator.create_group = logCreateGroup;
  communicator.reduce_to_owners = logReduce;

  dtopt_job *job = NULL;
  dtopt_error error =
      dtopt_job_create((dtopt_module)dlsym(library, "dtopt_module_setup"),
                       &device, &communicator, strtol(argv[2], NULL, 10), &job);
  if (error)
    fprintf(journal, "no job: %s\n", error);
  else
    run(job, argv + 3);
  dtopt_job_destroy(job);
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
