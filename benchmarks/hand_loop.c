/* AdamW by hand on two MPI ranks: one loop over shared windows sums, updates
 * and publishes. It takes a number of elements and of steps, and prints the
 * median seconds of a step. */

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int compare(const void *a, const void *b) {
  double difference = *(const double *)a - *(const double *)b;
  return (difference > 0) - (difference < 0);
}

static void update(long count, int step, const float *restrict gradient,
                   const float *restrict theirGradient, float *restrict weight,
                   float *restrict theirWeight, float *restrict mean,
                   float *restrict variance) {
  float stepSize = 1e-3F / (1 - powf(0.9F, (float)step));
  float unbias = 1 / sqrtf(1 - powf(0.999F, (float)step));
  for (long index = 0; index < count; ++index) {
    float g = 0.5F * (gradient[index] + theirGradient[index]);
    float m = mean[index] = 0.9F * mean[index] + 0.1F * g;
    float v = variance[index] = 0.999F * variance[index] + 0.001F * g * g;
    theirWeight[index] = weight[index] =
        weight[index] * (1 - 1e-5F) -
        stepSize * m / (sqrtf(v) * unbias + 1e-8F);
  }
}

int main(int argc, char **argv) {
  int rank = 0, size = 0, unit = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc != 3 || size != 2)
    return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  long half = strtol(argv[1], NULL, 10) / 2, count = 2 * half;
  int steps = (int)strtol(argv[2], NULL, 10);

  /* Each rank's parameters, and then its gradients. */
  float *own = NULL, *theirs = NULL;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Aint bytes = 2 * count * (MPI_Aint)sizeof(float);
  MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&own,
                          &window);
  MPI_Win_shared_query(window, 1 - rank, &bytes, &unit, (void *)&theirs);
  float *state = calloc(count, sizeof(float));
  double *seconds = calloc(steps, sizeof(double));
  for (long index = 0; index < count; ++index)
    own[index] = 0.1F;

  long first = rank * half;
  for (int step = 0; step < steps; ++step) {
    for (long index = 0; index < count; ++index)
      own[count + index] = 1e-4F * (float)((index + step) & 127);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    update(half, step + 1, own + count + first, theirs + count + first,
           own + first, theirs + first, state, state + half);
    MPI_Barrier(MPI_COMM_WORLD);
    seconds[step] = MPI_Wtime() - start;
  }
  qsort(seconds, steps, sizeof(double), compare);
  if (rank == 0)
    printf("%f\n", seconds[steps / 2]);
  free(seconds);
  free(state);
  MPI_Win_free(&window);
  return MPI_Finalize();
}
