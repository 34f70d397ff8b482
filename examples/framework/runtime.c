/* The framework's own runtime, which LowerSchedule.cpp makes a step call. A
 * buffer arrives as an address and a count of elements, and so do segments.
 * MPI ends the program on an error. */

#include "runtime.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static struct {
  int collectives, waits, products;
} calls;

static void require(int holds, const char *fault) {
  if (holds)
    return;
  fprintf(stderr, "frame: %s\n", fault);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void *allocate(size_t bytes) {
  void *block = malloc(bytes);
  require(block != NULL, "out of memory");
  return block;
}

static int narrow(int64_t count) {
  require(count <= INT_MAX, "a count is too large for MPI");
  return (int)count;
}

/* A group arrives as the handle that `create_group` gave for its ranks. Each
 * gets an MPI communicator of our own, which lasts until MPI_Finalize. */

typedef struct Group {
  void *handle;
  MPI_Comm comm;
  struct Group *next;
} Group;

static Group *groups;
static const dtopt_communicator *inner;

static dtopt_error create_group(void *self, const int64_t *ranks, size_t count,
                                int uses, void **handle) {
  dtopt_error error = inner->create_group(self, ranks, count, uses, handle);
  if (error)
    return error;
  int *members = allocate(count * sizeof(int));
  for (size_t position = 0; position < count; ++position)
    members[position] = (int)ranks[position];
  Group *group = allocate(sizeof(Group));
  *group = (Group){.handle = *handle, .next = groups};
  groups = group;
  MPI_Group world, chosen;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, (int)count, members, &chosen);
  MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, &group->comm);
  MPI_Group_free(&chosen);
  MPI_Group_free(&world);
  free(members);
  return NULL;
}

static MPI_Comm find(const void *handle) {
  for (const Group *group = groups; group; group = group->next)
    if (group->handle == handle)
      return group->comm;
  require(!handle, "the job was not created with frame_connect");
  return MPI_COMM_SELF;
}

dtopt_communicator frame_connect(const dtopt_communicator *mpi) {
  inner = mpi;
  dtopt_communicator copy = *mpi;
  copy.create_group = create_group;
  return copy;
}

void frame_report(void) {
  fprintf(stderr, "frame: %d collectives, %d waits, %d products\n",
          calls.collectives, calls.waits, calls.products);
}

/* A future is the address of its requests, and an i64 to generated code. */

typedef struct {
  int count;
  MPI_Request requests[];
} Future;

static Future *begin(int64_t count) {
  ++calls.collectives;
  Future *future = allocate(sizeof(Future) + count * sizeof(MPI_Request));
  future->count = narrow(count);
  return future;
}

void frame_wait(Future *future) {
  ++calls.waits;
  MPI_Waitall(future->count, future->requests, MPI_STATUSES_IGNORE);
  free(future);
}

Future *frame_reduce_scatter(float *buffer, int64_t elements,
                             const dtopt_segment *segments, int64_t count,
                             void *group) {
  Future *future = begin(count);
  int position;
  MPI_Comm_rank(find(group), &position);
  for (int64_t index = 0; index < count; ++index) {
    dtopt_segment run = segments[index];
    float *data = buffer + run.offset;
    MPI_Ireduce(run.owner == position ? MPI_IN_PLACE : data, data,
                narrow(run.count), MPI_FLOAT, MPI_SUM, (int)run.owner,
                find(group), &future->requests[index]);
  }
  return future;
}

Future *frame_all_gather(float *buffer, int64_t elements,
                         const dtopt_segment *segments, int64_t count,
                         void *group) {
  Future *future = begin(count);
  for (int64_t index = 0; index < count; ++index) {
    dtopt_segment run = segments[index];
    MPI_Ibcast(buffer + run.offset, narrow(run.count), MPI_FLOAT,
               (int)run.owner, find(group), &future->requests[index]);
  }
  return future;
}

Future *frame_all_to_all(const float *input, int64_t count, float *output,
                         int64_t output_count, void *group) {
  Future *future = begin(1);
  int size;
  MPI_Comm_size(find(group), &size);
  MPI_Ialltoall(input, narrow(count / size), MPI_FLOAT, output,
                narrow(count / size), MPI_FLOAT, find(group), future->requests);
  return future;
}

static Future *all_reduce(void *buffer, int64_t count, MPI_Datatype type,
                          void *group) {
  Future *future = begin(1);
  MPI_Iallreduce(MPI_IN_PLACE, buffer, narrow(count), type, MPI_SUM,
                 find(group), future->requests);
  return future;
}

Future *frame_all_reduce_f32(float *buffer, int64_t count, void *group) {
  return all_reduce(buffer, count, MPI_FLOAT, group);
}

Future *frame_all_reduce_f64(double *buffer, int64_t count, void *group) {
  return all_reduce(buffer, count, MPI_DOUBLE, group);
}

/* c = alpha · a · b + beta · addend, for each m×n matrix of c. */
void frame_gemm(const float *a, int64_t a_count, const float *b,
                int64_t b_count, const float *addend, int64_t addend_count,
                float *c, int64_t c_count, int64_t m, int64_t n, int64_t k,
                int64_t transposes_a, int64_t transposes_b, double alpha,
                double beta) {
  ++calls.products;
  for (int64_t at = 0; at < c_count; ++at) {
    int64_t matrix = at / (m * n), i = at / n % m, j = at % n;
    const float *left = a + matrix * m * k, *right = b + matrix * k * n;
    double sum = 0;
    for (int64_t l = 0; l < k; ++l)
      sum += (double)left[transposes_a ? l * m + i : i * k + l] *
             right[transposes_b ? j * k + l : l * n + j];
    c[at] = (float)(alpha * sum + (beta == 0 ? 0 : beta * addend[at]));
  }
}
