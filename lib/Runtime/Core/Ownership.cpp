#include "Ownership.h"

#include <algorithm>

namespace dtopt::runtime {

MatrixPlan matrixPlanOf(const Manifest &manifest,
                        const dtopt_param_record &param) {
  return {{{param.rows, param.columns},
           param.slice_count,
           param.slice_dim,
           manifest.read<int64_t>(param.split),
           param.split_dim,
           param.split_join != 0},
          manifest.read<int64_t>(param.runs),
          param.cut,
          param.keeps_slices != 0};
}

Ownership::Ownership(const Manifest &manifest,
                     const dtopt_bucket_record &bucket, const Instance &shard,
                     std::vector<Slot> unsorted)
    : slots(std::move(unsorted)) {
  std::ranges::sort(slots, {},
                    [](const Slot &slot) { return slot.record.offset; });
  for (size_t place = 0; place < slots.size(); ++place)
    placeByParam[slots[place].index] = place;
  if (bucket.is_trained == 0)
    return;
  if (!hasMatrixRule(bucket)) {
    cutEvenly(bucket.size, shard);
    return;
  }
  for (Slot &slot : slots) {
    MatrixPlan matrix = matrixPlanOf(manifest, slot.record);
    int64_t offset = slot.record.offset;
    for (int64_t first : manifest.read<int64_t>(slot.record.owners)) {
      for (int64_t member = 0; member < matrix.cut; ++member) {
        LayerRange rows = matrix.ownedBy(member);
        if (const dtopt_part *part =
                addSegment({offset + rows.offset, rows.count, first + member},
                           shard.position))
          slot.owned.push_back(*part);
      }
      offset += matrix.layout.localElements();
    }
  }
}

const dtopt_part *Ownership::addSegment(dtopt_segment segment,
                                        int64_t position) {
  if (segment.count == 0)
    return nullptr;
  // Neighbours with one owner travel together, with the padding between them.
  if (!segments.empty() && segments.back().owner == segment.owner)
    segments.back().count =
        segment.offset + segment.count - segments.back().offset;
  else
    segments.push_back(segment);
  if (segment.owner != position)
    return nullptr;
  parts.push_back({segment.count, segment.offset, ownedElements});
  ownedElements += segment.count;
  return &parts.back();
}

void Ownership::cutEvenly(int64_t size, const Instance &shard) {
  int64_t count = size / shard.size, first = shard.position * count;
  for (int64_t owner = 0; owner < shard.size; ++owner)
    addSegment({owner * count, count, owner}, shard.position);
  for (Slot &slot : slots) {
    int64_t begin = std::max(slot.record.offset, first);
    int64_t end = std::min(slot.record.offset + slot.elements, first + count);
    if (begin < end)
      slot.owned.push_back({end - begin, begin, begin - first});
  }
}

} // namespace dtopt::runtime
