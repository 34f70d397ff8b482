/* With a limit of 4 elements for each MPI call, a transfer of 11 takes the path
 * that one of more than 2^31 takes. */

#include "dtopt-c/Mpi.h"

#include <stdio.h>
#include <stdlib.h>

enum { kRanks = 3, kCount = 11, kRoot = 1 };

static dtopt_communicator *mpi;

static float valueOn(int64_t rank, int64_t index) {
  return (float)(100 * rank + index);
}

static float sumAt(int64_t index) {
  return valueOn(0, index) + valueOn(1, index) + valueOn(2, index);
}

static float expectedAt(dtopt_transfer_kind kind, int64_t index) {
  int64_t rank = mpi->rank, part = index / kCount, within = index % kCount;
  switch (kind) {
  case DTOPT_RECV:
    return valueOn((rank + kRanks - 1) % kRanks, index);
  case DTOPT_ALL_REDUCE:
    return sumAt(index);
  case DTOPT_REDUCE:
    return rank == kRoot ? sumAt(index) : valueOn(rank, index);
  case DTOPT_BROADCAST:
    return valueOn(kRoot, index);
  case DTOPT_ALL_GATHER:
    return valueOn(part, within);
  case DTOPT_REDUCE_SCATTER:
    return sumAt(rank * kCount + index);
  case DTOPT_ALL_TO_ALL:
    return valueOn(part, rank * kCount + within);
  default:
    return valueOn(rank, index);
  }
}

static void require(dtopt_error error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", error);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  require(dtopt_mpi_create(MPI_COMM_WORLD, 4, &mpi));
  const int64_t ranks[kRanks] = {0, 1, 2};
  void *group = NULL, *request = NULL;
  require(mpi->create_group(mpi->self, ranks, kRanks,
                            DTOPT_FOR_COLLECTIVES | DTOPT_FOR_MESSAGES,
                            &group));

  static float inputs[DTOPT_BARRIER][kRanks * kCount],
      outputs[DTOPT_BARRIER][kRanks * kCount];
  dtopt_transfer batch[DTOPT_BARRIER];
  for (dtopt_transfer_kind kind = DTOPT_SEND; kind < DTOPT_BARRIER; ++kind) {
    for (int index = 0; index < kRanks * kCount; ++index)
      inputs[kind][index] = valueOn(mpi->rank, index);
    batch[kind] = (dtopt_transfer){
        kind,         group,
        DTOPT_F32,    DTOPT_SUM,
        kRoot,        kCount,
        inputs[kind], kind < DTOPT_ALL_GATHER ? inputs[kind] : outputs[kind]};
  }
  batch[DTOPT_SEND].peer = (mpi->rank + 1) % kRanks;
  batch[DTOPT_RECV].peer = (mpi->rank + kRanks - 1) % kRanks;
  require(mpi->start(mpi->self, batch, DTOPT_BARRIER, &request));
  require(mpi->wait(mpi->self, request));

  int right = 0;
  for (dtopt_transfer_kind kind = DTOPT_SEND; kind < DTOPT_BARRIER; ++kind) {
    int parts =
        kind == DTOPT_ALL_GATHER || kind == DTOPT_ALL_TO_ALL ? kRanks : 1;
    for (int index = 0; index < parts * kCount; ++index)
      right += ((float *)batch[kind].output)[index] == expectedAt(kind, index);
  }
  printf("%d elements are right\n", right);
  mpi->destroy_group(mpi->self, group);
  dtopt_mpi_destroy(mpi);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
