#ifndef DTOPT_LIB_RUNTIME_CORE_BUCKET_H
#define DTOPT_LIB_RUNTIME_CORE_BUCKET_H

#include "Exchange.h"
#include "MatrixUpdate.h"
#include "Ownership.h"
#include "Tally.h"

#include <optional>

namespace dtopt::runtime {

/// A bucket that this rank holds: its buffers, and the step's work on them.
class Bucket {
public:
  Bucket(Backend &backend, const Manifest &manifest, const Groups &groups,
         int64_t index, const dtopt_bucket_record &record,
         std::vector<Slot> slots);

  /// Of its parameters and gradients, and of its state and master copy.
  int64_t replicaBytes() const;
  int64_t ownedBytes() const;
  int64_t scratchBytes() const;
  /// The most matrices that it iterates together.
  int64_t largestBatch() const;
  struct Memories {
    void *replica, *owned, *scratch;
    /// Set if `replica` lies in its shared memory.
    const Node *node;
  };
  /// A frozen bucket has no tally.
  void bind(const Memories &memories, const Launcher &launcher, Tally *tally);

  /// Groups its work anew after parameters have changed their clocks. No work
  /// may be pending.
  void followClocks() { arrangeWork(); }
  /// The groups over which ranks must agree on what sits out a step.
  std::vector<const Instance *> partners() const;

  void *paramAt(int64_t offset) const;
  /// Null if it is frozen.
  void *gradientAt(int64_t offset) const;
  void *stateAt(int64_t tensor, int64_t offset) const;
  /// Null without a master copy.
  void *masterAt(int64_t offset) const;
  bool isSynced() const { return factor != nullptr; }
  /// Fails unless the gradients are in the state that `user` needs.
  void expectSynced(bool needed, const char *user) const;
  /// Fails unless the gradients are local, and the host has not let them go.
  void expectOwnGradients(const char *user) const;
  /// These put later work after a buffer's travel, if there is any.
  void waitForGradients() { waitFor(gradientTravel); }
  void waitForParams() { waitFor(paramTravel); }
  /// Fails if the parameters are travelling. Local gradients never are.
  void expectParams(const char *user) const;

  /// Starts the sum ahead of the next call's `reduce`.
  void startEarly();
  void reduce(dtopt_dtype wireType);
  void scale(const double *by);
  /// Adds the squares of what this rank owns to the launcher's sums, if it is
  /// among the first `owners` co-owners.
  void addSquares(int64_t owners);
  void update(const void *lr, const uint8_t *condition);
  /// These leave the sum to the update, and let that publish and zero, where
  /// the exchange gains by it.
  void reduceFused(dtopt_dtype wireType);
  void updateFused(const void *lr, const uint8_t *condition);
  void publish(dtopt_dtype wireType);
  void zero();
  /// Copies a parameter into the master copy.
  void loadMaster(int64_t param);

  const int64_t index;
  const dtopt_dtype paramType, gradientType, computeType;
  const Ownership ownership;

private:
  /// It lasts until its wait even without a request, so that a plan which lacks
  /// the wait fails with every communicator.
  struct Travel {
    bool isUnderway = false;
    Network::Request request;
  };

  /// How far the gradients are on their way. That is not whether the program
  /// has synced them: a host can be ahead of it, and a fused sum behind.
  enum class Progress : uint8_t { Local, Deferred, Summed, Zeroed };

  /// The update of what this rank owns of the parameters on one clock.
  struct Work {
    size_t clock;
    std::vector<dtopt_part> parts;
    PartTable elements;
    std::vector<MatrixUpdate> matrices;
  };

  void startSum(dtopt_dtype wireType);
  void beginUpdate(const void *lr, const uint8_t *condition);
  void updateWindow(const dtopt_segment &window,
                    const dtopt_kernel_arguments &neighbours) const;
  void expectSum(const char *user) const;
  void arrangeWork();
  int64_t stateBytes() const;
  dtopt_kernel_arguments arguments() const;
  void waitFor(Travel &travel);
  void expectGradients(const char *user) const;
  /// Runs `body` as a range of the profile.
  template <typename Body>
  void perform(const char *verb, const Body &body);

  Backend &backend;
  const Manifest &manifest;
  const Groups &groups;

  const dtopt_bucket_record record;
  const Instance &shard, &coOwners;
  PartTable owned, whole;
  std::vector<Work> work;
  std::optional<Exchange> exchange;

  void *params = nullptr, *gradients = nullptr, *master = nullptr,
       *state = nullptr, *scratch = nullptr;
  const Launcher *launcher = nullptr;
  Tally *tally = nullptr;
  int64_t turns = 0;
  /// While the gradients are synced, what readers must multiply them by,
  /// besides dividing by the divisor.
  const double *factor = nullptr;
  Travel gradientTravel, paramTravel;
  /// From `startEarly` to `reduce`.
  bool isFinal = false;
  Progress progress = Progress::Local;
  /// From a fused update to `publish`.
  bool isPublished = false;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BUCKET_H
