// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A batch of transfers as nonblocking MPI calls.

#ifndef DTOPT_LIB_RUNTIME_MPI_REQUEST_H
#define DTOPT_LIB_RUNTIME_MPI_REQUEST_H

#include "Progress.h"
#include "Reductions.h"

#include <deque>
#include <functional>
#include <vector>

namespace dtopt::runtime::mpi {

/// A batch in flight. Its transfers are posted at once, whatever is ahead of
/// them in their group: MPI matches in order, and progresses all of them in any
/// wait, so whatever finishes in the queue model finishes here.
class Request {
public:
  Request(Reductions &reductions, int maxCount)
      : reductions(reductions), maxCount(maxCount) {}

  void post(const dtopt_transfer &transfer);
  void wait(Progress &progress);

private:
  template <typename Post>
  void forEachPiece(int64_t count, const Post &postPiece);
  void postMove(const dtopt_transfer &transfer);
  void postExchange(const dtopt_transfer &transfer);
  void postReduction(const dtopt_transfer &transfer);
  void postWidened(const dtopt_transfer &transfer);

  Reductions &reductions;
  int maxCount;
  std::vector<MPI_Request> pending;
  /// What is left to do when all have finished, in order.
  std::vector<std::function<void()>> epilogues;
  std::deque<std::vector<float>> wideBuffers;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_REQUEST_H
