#ifndef DTOPT_LIB_RUNTIME_CORE_BUCKET_H
#define DTOPT_LIB_RUNTIME_CORE_BUCKET_H

#include "Groups.h"
#include "MatrixUpdate.h"

#include <optional>

namespace dtopt::runtime {

/// A bucket that this rank holds: its buffers, and the step's work on them.
class Bucket {
public:
  /// `params` are those in the bucket.
  Bucket(const Backend &backend, const Manifest &manifest, const Groups &groups,
         const dtopt_bucket_record &record,
         std::vector<dtopt_param_record> params);

  int64_t storageBytes() const;
  int64_t scratchBytes() const;
  /// Gives it `storage` of its own, and `scratch` that it shares.
  void bind(void *storage, void *scratch);

  void *paramAt(int64_t offset) const;
  /// Null if it is frozen.
  void *gradientAt(int64_t offset) const;
  bool isSynced() const { return pendingFactor.has_value(); }
  /// Fails unless the gradients are in the state that `user` needs.
  void expectSynced(bool needed, const char *user) const;

  void reduce();
  void scale(double factor);
  /// Adds to `*sum` the squares that this rank counts for the whole mesh.
  void addSquares(double *sum) const;
  void update(double lr);
  void publish() const;
  void zero();
  /// Copies these elements of the parameters into the master copy.
  void loadMaster(int64_t offset, int64_t count) const;

  const dtopt_dtype paramType, gradientType, computeType;

private:
  /// Elements that this rank owns: its flat shard, or one layer.
  struct Part {
    int64_t offset, count;
    /// Where they are in each state tensor.
    int64_t stateOffset;
    const MatrixUpdate *matrix;
  };

  void addSegment(dtopt_segment segment, const MatrixUpdate *matrix);
  int64_t stateBytes() const;
  dtopt_kernel_arguments argumentsFor(const Part &part) const;

  const Backend &backend;
  const dtopt_bucket_record record;
  const Instance &shard, &coOwners;
  std::vector<std::unique_ptr<MatrixUpdate>> matrices;
  /// Who owns what, for all members of `shard`.
  std::vector<dtopt_segment> segments;
  std::vector<Part> parts;
  int64_t ownedElements = 0;

  void *params = nullptr, *gradients = nullptr, *master = nullptr,
       *state = nullptr, *scratch = nullptr;
  /// While the gradients are synced, what readers must multiply them by.
  std::optional<double> pendingFactor;
  int64_t steps = 0;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BUCKET_H
