// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Polls with MPI_Test, and notes when a fault leaves requests unfinished.

#include "Progress.h"

#include "Waiting.h"

#include <array>

namespace dtopt::runtime::mpi {

void Progress::await(std::span<MPI_Request> requests, double grace) {
  bool hadGivenUp = std::exchange(hasGivenUp, true);
  // One by one, which gives each one's own error.
  auto haveEnded = [&] {
    for (int isDone = 1; !requests.empty(); requests = requests.subspan(1)) {
      checkMpi(MPI_Test(requests.data(), &isDone, MPI_STATUS_IGNORE));
      if (isDone == 0)
        return false;
    }
    return true;
  };
  runtime::await(watch, haveEnded, grace);
  hasGivenUp = hadGivenUp;
}

void Progress::sendRecv(const Message &sent, const Message &received,
                        MPI_Datatype type, int tag, MPI_Comm comm,
                        double grace) {
  std::array<MPI_Request, 2> requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  bool hadGivenUp = std::exchange(hasGivenUp, true);
  checkMpi(MPI_Irecv(received.data, received.count, type, received.peer, tag,
                     comm, &requests.front()));
  checkMpi(MPI_Isend(sent.data, sent.count, type, sent.peer, tag, comm,
                     &requests.back()));
  hasGivenUp = hadGivenUp;
  await(requests, grace);
}

} // namespace dtopt::runtime::mpi
