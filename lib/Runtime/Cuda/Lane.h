#ifndef DTOPT_LIB_RUNTIME_CUDA_LANE_H
#define DTOPT_LIB_RUNTIME_CUDA_LANE_H

#include "Gpu.h"

#include <span>

namespace dtopt::runtime::cuda {

/// An NCCL communicator, and the stream that its work runs on.
class Lane {
public:
  /// All of `ranks` call this together.
  Lane(Gpu &gpu, const dtopt_rendezvous &rendezvous,
       std::span<const int64_t> ranks);
  Lane(const Lane &) = delete;
  Lane &operator=(const Lane &) = delete;
  ~Lane() { release(); }

  Handle getStream() const { return stream; }
  /// Fails if work that has started has failed.
  void checkHealth() const;
  /// Ends its work, finished or not. It can do no more.
  void abort();

  /// The caller makes an NCCL group of these.
  void post(const dtopt_transfer &transfer) const;
  void reduceToOwners(const dtopt_exchange &exchange) const;
  void publishFromOwners(const dtopt_exchange &exchange) const;
  /// Sums, over this lane, the segments that `owner` has.
  void sumSegments(const dtopt_exchange &exchange, int64_t owner) const;

  const int position, size;

private:
  void release();
  bool hasEqualShards(const dtopt_exchange &exchange) const;

  Gpu &gpu;
  Handle communicator = nullptr, stream = nullptr;
  /// What travels in place of nothing.
  void *token = nullptr;
};

/// Makes one NCCL group of the calls in `post`.
template <typename Post>
void asGroup(const Post &post) {
  nccl().openGroup();
  try {
    post();
  } catch (...) {
    // An open group would swallow the thread's later calls.
    guarded([] { nccl().closeGroup(); });
    throw;
  }
  nccl().closeGroup();
}

} // namespace dtopt::runtime::cuda

#endif // DTOPT_LIB_RUNTIME_CUDA_LANE_H
