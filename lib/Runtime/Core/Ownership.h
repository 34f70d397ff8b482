// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ZeRO-1 partition of a bucket among the members of its `shard` group.

#ifndef DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H
#define DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H

#include "Shard.h"

namespace dtopt::runtime {

/// A parameter in its bucket.
struct Slot {
  /// Among the module's parameters.
  int64_t index;
  dtopt_param_record record;
  Shard shard;
  /// See dtopt_part.
  const dtopt_addresses *addresses;
  /// What this rank owns of it. If it has layers, each part is one, or this
  /// rank's share of one, which may be empty.
  std::vector<dtopt_part> owned;
  /// For each such part: its layer, and this rank's place among the owners.
  struct Share {
    int64_t layer, member;
  };
  std::vector<Share> shares;
};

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
  /// What this rank owns: its flat shard, or parts of single parameters.
  std::vector<dtopt_part> parts;
  int64_t ownedElements = 0, smallElements = 0;

private:
  void addSegment(dtopt_segment segment);
  void addLayers(Slot &slot, const dtopt_layout_record &layout,
                 std::span<const int64_t> owners, int64_t position);
  void cutEvenly(int64_t size, const Instance &shard);

  std::map<int64_t, size_t> placeByParam;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_OWNERSHIP_H
