// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The tables of tensor parts that a multi-tensor kernel launch goes over.

#ifndef DTOPT_LIB_RUNTIME_CORE_BUCKETBATCHES_H
#define DTOPT_LIB_RUNTIME_CORE_BUCKETBATCHES_H

#include "Cohort.h"
#include "Ownership.h"

#include <deque>

namespace dtopt::runtime {

/// Parts, with their copy in program memory.
struct PartTable {
  PartTable() = default;
  PartTable(const Memory &memory, std::vector<dtopt_part> given);

  /// Points `batch` at these parts.
  void fill(dtopt_batch &batch) const;

  std::vector<dtopt_part> parts;
  Buffer copy;
};

/// What this rank owns of a bucket, as dtsched.for_each_batch goes over it.
class BucketBatches {
public:
  BucketBatches(const Memory &memory, const Manifest &manifest,
                const Groups &groups, const dtopt_bucket_record &record,
                const Ownership &ownership)
      : memory(memory), manifest(manifest), groups(groups), record(record),
        ownership(ownership) {}

  /// The largest batch's scratch, however the counters divide the parts.
  int64_t scratchBytes() const;
  /// Call it again whenever parameters have changed their counters; no work may
  /// be pending. All batches get the tables and the scratch of `common`.
  void arrange(const Cohort &cohort, const dtopt_batch &common);
  /// As dtopt_rt_batches. A range is for a CPU, whose kernels read the host's
  /// memory.
  const dtopt_list *list(const Cohort &cohort, int64_t layout, bool areIdle,
                         int64_t first, int64_t count);

private:
  struct Batch {
    size_t counter;
    PartTable table;
    dtopt_batch shown, rounds;
  };

  /// Sets the team and the spread that the batch's layers share.
  void addPartners(dtopt_batch &batch, const dtopt_layout_record &layout,
                   int64_t param, int64_t member) const;

  const Memory &memory;
  const Manifest &manifest;
  const Groups &groups;
  const dtopt_bucket_record &record;
  const Ownership &ownership;
  std::map<int64_t, std::deque<Batch>> byLayout;
  std::vector<dtopt_batch> chosen;
  std::deque<std::vector<dtopt_part>> clipped;
  dtopt_list listed = {};
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BUCKETBATCHES_H
