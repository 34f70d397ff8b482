// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// All of a rank's parameters, gradients and optimizer state.

#ifndef DTOPT_LIB_RUNTIME_CORE_STORAGE_H
#define DTOPT_LIB_RUNTIME_CORE_STORAGE_H

#include "GradientReducer.h"
#include "Params.h"

namespace dtopt::runtime {

/// Far below where a double would stop counting.
constexpr int64_t kMaxSteps = int64_t{1} << 39;

/// The buckets that a rank holds, and the parameters in them.
class Storage {
public:
  Storage(Backend &backend, const Manifest &manifest, Groups &groups);

  int64_t getBytes() const { return bytes; }
  const std::vector<dtopt_param> &getParams() const { return params.get(); }
  dtopt_param withShardsApart(size_t index) const {
    return params.withShardsApart(index);
  }
  void setStorage(void *const *data, void *const *gradients) {
    params.setStorage(data, gradients);
  }
  /// Passes the addresses from `setStorage` on to the kernels.
  void followStorage() { addresses.write(backend.memory, getParams()); }
  /// Null if this rank does not hold it.
  Bucket *bucket(int64_t index) { return buckets.at(index).get(); }

  // These fail if this rank does not hold the parameter.
  Bucket &bucketOf(int64_t param);
  void *read(int64_t param);
  void paramWritten(int64_t param);
  const double *stepCount(int64_t param);
  void *localGradient(int64_t param);
  void gradientWritten(int64_t param);

  /// See WarmUp.h. All ranks call it before they write anything.
  void warmUp();

  GradientReducer &getReducer() { return reducer; }
  Rule &rule(std::string_view name);
  /// Null unless this rank trains the parameter.
  const Rule *ruleOf(size_t param);
  Tunings &getTunings() { return tunings; }
  // These take an item for each parameter.
  /// No work may be pending, and `writeSteps` must follow.
  void assignTunings(const int64_t *numbers);
  void markUnused(uint8_t *unused);
  void readSteps(int64_t *counts) const;
  void checkSteps(const int64_t *counts) const;
  void writeSteps(const int64_t *counts);

  /// What all buckets share, which is all that the end of a norm sees.
  dtopt_bucket &getShared() { return shared; }
  /// In program memory.
  const double *readNorm();
  /// Puts later work after all that is in flight.
  void endCall(bool keepsSyncedGradients);
  void awaitParams();
  /// Whether `endCall` leaves the parameters in flight.
  bool overlapsParams = false;

private:
  /// Gives each held bucket its memory.
  void allocate(const Manifest &manifest,
                const std::vector<dtopt_bucket_record> &records);
  void allocateShared(const Manifest &manifest);
  void followCounters();
  /// `memory` itself, or a copy in program memory.
  void *forProgram(void *memory, int64_t size);

  Backend &backend;
  Groups &groups;
  std::vector<dtopt_param_record> paramRecords;
  Params params;
  AddressTable addresses;
  Tunings tunings;
  GradientReducer reducer;
  std::deque<Rule> rules;
  std::vector<std::unique_ptr<Bucket>> buckets;
  std::vector<Bucket *> trained;
  /// By `shard` group, where memory is shared.
  std::map<int64_t, std::unique_ptr<Node>> nodes;
  std::map<int64_t, Cohort> cohorts;
  std::map<int64_t, AllToAll> allToAlls;
  /// What the ranks last agreed on.
  std::vector<uint8_t> lastUnused;
  dtopt_bucket shared = {};
  Buffer arena, hostCopy, one, tables, norm;
  int64_t bytes = 0;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_STORAGE_H
