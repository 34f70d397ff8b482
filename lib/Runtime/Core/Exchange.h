#ifndef DTOPT_LIB_RUNTIME_CORE_EXCHANGE_H
#define DTOPT_LIB_RUNTIME_CORE_EXCHANGE_H

#include "Launcher.h"
#include "Node.h"

namespace dtopt::runtime {

/// How a bucket's gradients reach their owners, and its parameters come back:
/// through a node's shared memory, by messages, or first one and then the
/// other.
class Exchange {
public:
  /// Updates the owned elements in a window of the bucket, by the fused kernel
  /// with these arguments for its neighbours.
  using Update = std::function<void(const dtopt_segment &window,
                                    dtopt_kernel_arguments neighbours)>;

  /// `node` is null if memory is not shared.
  Exchange(Backend &backend, const Launcher &launcher,
           const dtopt_bucket_record &record, const Groups &groups,
           const Node *node, const std::vector<dtopt_segment> &segments,
           void *params, void *gradients);

  Network::Request startSum(dtopt_dtype wireType) const;
  Network::Request startPublish(dtopt_dtype wireType) const;
  /// `areSummed` says whether `startSum` has run since the last time.
  void zero(bool areSummed) const;

  /// Whether `fuse` can do the sum too, and is the faster way to do it.
  bool canFuseSum() const;
  /// Whether no messages are needed but among co-owners.
  bool staysInNode() const { return route.size == 1; }
  /// Sums if asked, updates, publishes, and leaves the gradients zero. Without
  /// the sum, it must stay in the node.
  void fuse(bool sums, const Update &update) const;
  /// Zeroes the gradients of parts that such an update leaves out.
  void drop(std::span<const dtopt_part> parts,
            dtopt_kernel_arguments neighbours) const;

private:
  using Trip = Network::Trip;

  Network::Request start(Trip trip, dtopt_dtype wireType,
                         std::span<const dtopt_segment> some) const;
  dtopt_kernel_arguments neighbours(bool sums) const;
  void zeroRun(int64_t offset, int64_t count) const;
  void fuseInPieces(const Update &update) const;

  Backend &backend;
  const Launcher &launcher;
  const dtopt_bucket_record &record;
  const Node *node;
  /// The group that messages go through, and those who own the same elsewhere.
  const Instance &route, &coOwners;
  /// What travels through `route`, with positions in it as owners.
  std::vector<dtopt_segment> carried;
  void *params, *gradients;
  int64_t pieceBytes;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_EXCHANGE_H
