// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Waits for MPI with a timeout.

#ifndef DTOPT_LIB_RUNTIME_MPI_PROGRESS_H
#define DTOPT_LIB_RUNTIME_MPI_PROGRESS_H

#include "Group.h"

#include <span>

namespace dtopt::runtime::mpi {

/// Every wait for MPI goes through here, and lasts only as long as the watchdog
/// allows.
class Progress {
public:
  /// `grace` is as in Waiting.h.
  void await(std::span<MPI_Request> requests, double grace = 0);
  /// Sends to one rank and receives from another, either of which may be
  /// MPI_PROC_NULL.
  struct Message {
    void *data;
    int count, peer;
  };
  void sendRecv(const Message &sent, const Message &received, MPI_Datatype type,
                int tag, MPI_Comm comm, double grace = 0);

  dtopt_watch *watch = nullptr;
  /// MPI cannot end a send or a collective. What it has been given for one
  /// must stay, since any later call of MPI may go on with it.
  bool hasGivenUp = false;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_PROGRESS_H
