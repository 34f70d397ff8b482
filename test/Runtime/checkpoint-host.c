/* Runs its arguments on one job: "load PATH", "save PATH" and "note PATH KEY".
 * A '#' in a path stands for the rank. Rank R writes a line for each to log-R.
 */

#include "dtopt-c/Checkpoint.h"
#include "dtopt-c/Cpu.h"
#include "dtopt-c/Mpi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *withRank(char *text, int64_t rank) {
  char *mark = strchr(text, '#');
  if (mark)
    *mark = (char)('0' + rank);
  return text;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
  dtopt_communicator *mpi = NULL;
  dtopt_job *job = NULL;
  if (!library || dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi) ||
      dtopt_job_create((dtopt_module)dlsym(library, "dtopt_module_setup"),
                       dtopt_cpu_device(), mpi, -1, &job))
    return EXIT_FAILURE;
  char own[] = "log-#";
  FILE *log = fopen(withRank(own, mpi->rank), "w");
  if (!log)
    return EXIT_FAILURE;
  const dtopt_note notes[] = {{"shared", own}, {own, "\"café\"\t\\"}};

  for (char **word = argv + 2; *word; word += 2) {
    const char *path = withRank(word[1], mpi->rank), *text = "done";
    dtopt_error error = NULL;
    if (strcmp(*word, "load") == 0)
      error = dtopt_job_load(job, path);
    else if (strcmp(*word, "save") == 0)
      error = dtopt_job_save(job, path, notes, 2);
    else
      error = dtopt_checkpoint_note(path, *(++word + 1), &text);
    if (error)
      text = error;
    fprintf(log, "%s\n", text ? text : "none");
  }
  fclose(log);
  dtopt_job_destroy(job);
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
