// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A bucket at run time: a flat buffer of parameters and gradients, and this
// rank's shard of their optimizer state.

#ifndef DTOPT_LIB_RUNTIME_CORE_BUCKET_H
#define DTOPT_LIB_RUNTIME_CORE_BUCKET_H

#include "AllToAll.h"
#include "BucketBatches.h"
#include "HostStorage.h"
#include "Node.h"
#include "StagedPieces.h"

namespace dtopt::runtime {

/// A bucket that this rank holds. The module's routines do the work on it; this
/// keeps its buffers, and stops a routine that comes at the wrong time.
class Bucket : public dtopt_bucket {
public:
  /// It starts as a copy of `shared`.
  Bucket(Backend &backend, const Manifest &manifest, const Groups &jobGroups,
         const dtopt_bucket &shared, int64_t number,
         const dtopt_bucket_record &record, std::vector<Slot> slots);

  /// Of its parameters and gradients or its staging buffer, and of its state
  /// and master copy.
  int64_t replicaBytes() const;
  int64_t ownedBytes() const;
  int64_t scratchBytes() const { return batches.scratchBytes(); }
  struct Memories {
    void *replica, *owned, *scratch, *terms;
    /// Set if `replica` lies in its shared memory.
    Node *node;
  };
  /// A frozen bucket has no cohort.
  void bind(const Memories &memories, Cohort *shared);
  /// After `bind`, if its record has an all-to-all.
  void share(AllToAll &shared);
  /// See BucketBatches::arrange.
  void followCounters();
  /// For the host's storage. `all` outlives the bucket, and has the addresses.
  void followStorage(std::span<const dtopt_param> all) { params = all; }
  /// The groups over which ranks must agree on which parameters a step skips.
  std::vector<const Instance *> partners() const;

  /// In the host's storage, the first is in the staging buffer or null, and the
  /// second is null, as it is if the bucket is frozen.
  void *paramAt(int64_t offset) const;
  void *gradientAt(int64_t offset) const;
  void *stateAt(int64_t tensor, int64_t offset) const;
  void *smallStateAt(int64_t offset) const;
  /// Null without a master copy.
  void *masterAt(int64_t offset) const;
  /// Null unless the parameter is rescaled.
  double *factorsOf(int64_t param) const;
  const double *counterOf(int64_t param) const {
    return cohort->counter(cohort->numberOf(param));
  }

  bool isSynced() const { return flags[DTOPT_SYNCED] != 0; }
  /// Fails unless the gradients are local, and the host has not marked them
  /// final.
  void expectOwnGradients(const char *user) const;
  /// Fails if the parameters are in flight. Local gradients never are.
  void expectParams(const char *user) const;
  void waitForGradients();
  void waitForParams() { waitFor(pendingParams); }

  // For programs and their routines.
  void enter(int64_t verb);
  void noteZeroed();
  void keep(Network::Request request, int64_t buffer);
  Network::Request startAllToAll(int64_t buffer);
  bool enterPhase() { return cohort->enterPhase(++phases); }
  const dtopt_list *listCounters() { return cohort->listRunning(); }
  void chooseCounter(const dtopt_batch &one) { cohort->choose(one, *this); }
  const dtopt_list *listBatches(int64_t layout, bool areIdle, int64_t first,
                                int64_t count) {
    return batches.list(*cohort, layout, areIdle, first, count);
  }
  const dtopt_list *listSegments(int64_t group, int64_t first, int64_t count);

  // These run the routines for what happens outside a program.
  /// Makes a step's transfers while all is zero; see WarmUp.h.
  void warmUp();
  void startReduction();
  void zero();
  void loadMaster(int64_t param);

  const dtopt_bucket_record record;
  const dtopt_dtype paramType, gradientType, computeType, stateType, masterType;
  const Ownership ownership;

private:
  /// It lasts until its wait even without a request, so that a plan which lacks
  /// the wait fails with every communicator.
  struct Pending {
    bool isInFlight = false;
    Network::Request request;
  };

  void run(int64_t routine);
  /// The elements of the buffer DTOPT_PARAMETERS.
  int64_t paramCount() const;
  void shareMemory(Node &node);
  /// Of one state tensor, and of the master copy.
  int64_t stateBytes() const;
  int64_t masterBytes() const;
  void allocateFactors();
  void waitFor(Pending &pending);
  void expectSynced(bool needed, const char *user) const;
  void expectGradients(const char *user) const;
  void expectSum(const char *user) const;

  Backend &backend;
  const Groups &jobGroups;
  BucketBatches batches;
  PartTable ownedParts;
  StagedPieces staged;
  /// The factors of its parameters, and as many ones.
  Buffer factors;
  Cohort *cohort = nullptr;
  AllToAll *allToAll = nullptr;
  /// Empty unless the bucket is in the host's storage.
  std::span<const dtopt_param> params;
  /// By group, and the last ones that were cut to a range.
  std::vector<dtopt_segment> inShard, acrossNodes, clipped;
  dtopt_list shardList = {}, acrossList = {}, clippedList = {};
  int64_t phases = 0;
  Pending pendingGradients, pendingParams;
  /// From `startReduction` to the sync.
  bool isFinal = false;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BUCKET_H
