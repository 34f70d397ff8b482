#ifndef DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H
#define DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H

#include "Groups.h"
#include "dtopt/Support/MatrixPlan.h"

namespace dtopt::runtime {

/// A parameter in its bucket.
struct Slot {
  /// Among the module's parameters.
  int64_t index;
  int64_t elements;
  dtopt_param_record record;
  /// What this rank owns of it. For a matrix rule, each part is a layer, or
  /// some rows of one that is cut.
  std::vector<dtopt_part> owned;
};

MatrixPlan matrixPlanOf(const Manifest &manifest,
                        const dtopt_param_record &param);

/// Who owns what of a bucket, and where this rank keeps the state of its share.
struct Ownership {
  Ownership(const Manifest &manifest, const dtopt_bucket_record &bucket,
            const Instance &shard, std::vector<Slot> unsorted);

  const Slot &slotOf(int64_t param) const {
    return slots[placeByParam.at(param)];
  }

  /// In the order of their offsets.
  std::vector<Slot> slots;
  /// For all members of `shard`.
  std::vector<dtopt_segment> segments;
  /// What this rank owns: its flat shard, or some layers.
  std::vector<dtopt_part> parts;
  int64_t ownedElements = 0;

private:
  /// Gives the part that this rank owns of it, if any.
  const dtopt_part *addSegment(dtopt_segment segment, int64_t position);
  void cutEvenly(int64_t size, const Instance &shard);

  std::map<int64_t, size_t> placeByParam;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H
