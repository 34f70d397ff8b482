// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A bucket's reduce-scatter and all-gather over MPI, for uneven shards too.

#ifndef DTOPT_LIB_RUNTIME_MPI_OWNEREXCHANGE_H
#define DTOPT_LIB_RUNTIME_MPI_OWNEREXCHANGE_H

#include "Progress.h"

#include <span>
#include <vector>

namespace dtopt::runtime::mpi {

constexpr int64_t kPieceBytes = int64_t{256} << 10;

/// Moves a bucket to and from its owners, with the least possible traffic.
///
/// MPI's reduce-scatter will not do: its shards must follow each other in rank
/// order, in place it moves the result to the start of the buffer, and it has
/// no 16-bit floats. So members exchange pieces pairwise, small enough to be
/// summed while they are in the cache.
class OwnerExchange {
public:
  OwnerExchange(Progress &progress, int maxCount)
      : progress(progress), maxCount(maxCount) {}

  void reduceScatter(const Group &group, void *buffer, dtopt_dtype type,
                     std::span<const dtopt_segment> segments);
  void allGather(const Group &group, void *buffer, dtopt_dtype type,
                 std::span<const dtopt_segment> segments) const;

private:
  Progress &progress;
  int maxCount;
  // Doubles, so that they are aligned for every element type.
  std::vector<double> incoming, wideSum;
  /// What a failed receive may still write to.
  std::vector<std::vector<double>> retired;
  bool isReceiving = false;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_OWNEREXCHANGE_H
