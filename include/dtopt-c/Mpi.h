/* SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception */

/* A communicator over MPI, for memory that the host can address. In
 * libdtopt_mpi. */

#ifndef DTOPT_C_MPI_H
#define DTOPT_C_MPI_H

#include "dtopt-c/Watch.h"

#include <mpi.h>

/* Collective over `world`, which it duplicates. No MPI call gets more than
 * `max_count` elements; 0 chooses a limit that suits MPI's 32-bit counts. */
DTOPT_API dtopt_error dtopt_mpi_create(MPI_Comm world, int max_count,
                                       dtopt_communicator **communicator);
/* After its jobs are destroyed, and before MPI_Finalize. */
DTOPT_API void dtopt_mpi_destroy(dtopt_communicator *communicator);

/* For NCCL and BKCL. It lasts as long as `communicator`, which is from
 * dtopt_mpi_create. */
DTOPT_API const dtopt_rendezvous *
dtopt_mpi_rendezvous(const dtopt_communicator *communicator);

#endif /* DTOPT_C_MPI_H */
