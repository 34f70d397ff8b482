// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Owns the dtopt_param descriptions that hosts and checkpoints read.

#ifndef DTOPT_LIB_RUNTIME_CORE_PARAMS_H
#define DTOPT_LIB_RUNTIME_CORE_PARAMS_H

#include "Bucket.h"

#include <deque>

namespace dtopt::runtime {

/// What hosts are told about the module's parameters.
class Params {
public:
  Params(const Manifest &manifest, const Groups &groups)
      : manifest(manifest), groups(groups) {}

  /// `bucket` is null if this rank does not hold it, and `rule` if it is
  /// frozen.
  void add(const dtopt_param_record &param, const dtopt_bucket_record &record,
           const Bucket *bucket, const Rule *rule);
  /// As dtopt_job_set_storage.
  void setStorage(void *const *data, void *const *gradients);

  const std::vector<dtopt_param> &get() const { return params; }
  /// A parameter as if each shard were a tensor of its own, as slices are.
  dtopt_param withShardsApart(size_t index) const;

private:
  /// Gives a tensor's type and its place in the whole, which this then owns.
  std::pair<dtopt_tensor_type, dtopt_shard>
  describe(dtopt_dtype type, std::vector<int64_t> whole, Box box);
  void addPieces(dtopt_param &param, const Slot &slot,
                 std::span<const dtopt_state_record> states,
                 const Bucket &bucket);
  dtopt_state describeSmallState(const dtopt_param &param, const Shard &shard,
                                 dtopt_state_record state,
                                 const Bucket *bucket);

  const Manifest &manifest;
  const Groups &groups;
  std::vector<int64_t> bucketsByParam;
  std::vector<dtopt_param> params;
  std::deque<std::vector<dtopt_state>> descriptions;
  std::deque<std::vector<dtopt_state_piece>> statePieces;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<std::string> names;
  std::deque<std::vector<dtopt_piece>> pieceLists;
  std::deque<std::vector<void *>> stateLists;
  /// The number of this rank's instance and the count of all.
  struct Instances {
    std::pair<int64_t, int64_t> joined, apart;
  };
  /// By bucket.
  std::map<int64_t, Instances> instances;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_PARAMS_H
