#ifndef DTOPT_LIB_RUNTIME_CORE_BUCKET_H
#define DTOPT_LIB_RUNTIME_CORE_BUCKET_H

#include "MatrixUpdate.h"
#include "Tally.h"

namespace dtopt::runtime {

/// A bucket that this rank holds: its buffers, and the step's work on them.
class Bucket {
public:
  /// `params` are those in the bucket.
  Bucket(Backend &backend, const Manifest &manifest, const Groups &groups,
         int64_t index, const dtopt_bucket_record &record,
         std::vector<dtopt_param_record> params);

  int64_t storageBytes() const;
  int64_t scratchBytes() const;
  /// The most matrices that it iterates together.
  int64_t largestBatch() const;
  /// Gives it `storage` of its own, and the rest to share. A frozen bucket has
  /// no tally.
  void bind(void *storage, void *scratch, const Launcher &launcher,
            Tally *tally);

  void *paramAt(int64_t offset) const;
  /// Null if it is frozen.
  void *gradientAt(int64_t offset) const;
  bool isSynced() const { return factor != nullptr; }
  /// Fails unless the gradients are in the state that `user` needs.
  void expectSynced(bool needed, const char *user) const;
  /// These put later work after a buffer's travel, if there is any.
  void waitForGradients() { waitFor(gradientTravel); }
  void waitForParams() { waitFor(paramTravel); }
  /// Fails if the parameters are travelling. Local gradients never are.
  void expectParams(const char *user) const;

  void reduce(dtopt_dtype wireType);
  void scale(const double *by);
  /// Adds the squares of what this rank owns to the launcher's sums, if it is
  /// among the first `owners` co-owners.
  void addSquares(int64_t owners);
  void update(const void *lr, const uint8_t *condition);
  void publish(dtopt_dtype wireType);
  void zero();
  /// Copies these elements of the parameters into the master copy.
  void loadMaster(int64_t offset, int64_t count);

  const dtopt_dtype paramType, gradientType, computeType;

private:
  /// It lasts until its wait even without a request, so that a plan which lacks
  /// the wait fails with every communicator.
  struct Travel {
    bool isUnderway = false;
    void *request = nullptr;
  };

  /// Gives the part that this rank owns of it, if any.
  const dtopt_part *addSegment(dtopt_segment segment);
  void addMatrices(const Manifest &manifest, const Groups &groups,
                   std::vector<dtopt_param_record> params);
  int64_t stateBytes() const;
  dtopt_kernel_arguments arguments() const;
  void waitFor(Travel &travel);
  void expectGradients(const char *user) const;
  /// Runs `work` as a range of the profile.
  template <typename Work>
  void perform(const char *verb, const Work &work);

  Backend &backend;
  const int64_t index;
  const dtopt_bucket_record record;
  const Instance &shard, &coOwners;
  /// Who owns what, for all members of `shard`.
  std::vector<dtopt_segment> segments;
  /// What this rank owns: its flat shard, or some layers.
  std::vector<dtopt_part> parts;
  int64_t ownedElements = 0;
  PartTable owned, whole;
  std::vector<MatrixUpdate> matrices;

  void *params = nullptr, *gradients = nullptr, *master = nullptr,
       *state = nullptr, *scratch = nullptr;
  const Launcher *launcher = nullptr;
  Tally *tally = nullptr;
  int64_t turns = 0;
  /// While the gradients are synced, what readers must multiply them by,
  /// besides dividing by the divisor.
  const double *factor = nullptr;
  Travel gradientTravel, paramTravel;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BUCKET_H
