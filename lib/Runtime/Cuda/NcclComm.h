// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// One group's NCCL communicator, for its collectives or its messages.

#ifndef DTOPT_LIB_RUNTIME_CUDA_NCCLCOMM_H
#define DTOPT_LIB_RUNTIME_CUDA_NCCLCOMM_H

#include "Watchdog.h"

namespace dtopt::runtime::cuda {

/// An NCCL communicator, which works on the GPU's current stream.
class NcclComm {
public:
  /// All of `ranks` call this together.
  NcclComm(Gpu &gpu, Watchdog &watchdog, const dtopt_rendezvous &rendezvous,
           std::span<const int64_t> ranks);
  NcclComm(const NcclComm &) = delete;
  NcclComm &operator=(const NcclComm &) = delete;
  ~NcclComm() { release(); }

  const Watchdog::Comm *getComm() const { return &communicator; }

  /// Call these inside Watchdog::issue.
  void post(const dtopt_transfer &transfer) const;
  void reduceToOwners(const dtopt_exchange &exchange) const;
  void allGatherFromOwners(const dtopt_exchange &exchange) const;
  /// All-reduces the segments that `owner` has.
  void allReduceSegments(const dtopt_exchange &exchange, int64_t owner) const;

  const int position, size;

private:
  void release();

  Gpu &gpu;
  Watchdog &watchdog;
  Watchdog::Comm &communicator;
  /// A byte to send in place of an empty collective.
  void *token = nullptr;
};

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_NCCLCOMM_H
