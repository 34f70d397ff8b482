// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Cuts a bucket into equal shards, or into layers with their planned owners.

#include "Ownership.h"

#include <algorithm>

namespace dtopt::runtime {

static void addOwned(Slot &slot, dtopt_part part) {
  part.param = slot.index;
  part.param_offset = slot.record.offset;
  part.numbering = slot.shard.numbering;
  part.addresses = slot.addresses;
  slot.owned.push_back(part);
}

Ownership::Ownership(const Manifest &manifest,
                     const dtopt_bucket_record &bucket, const Instance &shard,
                     std::vector<Slot> unsorted)
    : slots(std::move(unsorted)) {
  std::ranges::sort(slots, {},
                    [](const Slot &slot) { return slot.record.offset; });
  for (size_t place = 0; place < slots.size(); ++place)
    placeByParam[slots[place].index] = place;
  if (!isTrained(bucket))
    return;
  if (bucket.has_layers == 0)
    cutEvenly(bucket.size, shard);
  else
    for (Slot &slot : slots)
      addLayers(slot, manifest.layouts[slot.record.layout],
                manifest.read<int64_t>(slot.record.owners), shard.position);
  if (bucket.has_layers == 0 && bucket.has_host_gradients == 0)
    return;
  parts.clear();
  for (const Slot &slot : slots)
    parts.insert(parts.end(), slot.owned.begin(), slot.owned.end());
}

/// A rank whose slice is empty still takes part in the work on its layers.
void Ownership::addLayers(Slot &slot, const dtopt_layout_record &layout,
                          std::span<const int64_t> owners, int64_t position) {
  int64_t layers = layout.elements == 0 ? 0 : slot.shard.countLayers();
  int64_t elements = slot.shard.layerElements();
  for (int64_t layer = 0; layer < layers; ++layer)
    for (int64_t member = 0; member < layout.owners; ++member) {
      int64_t before = member * layout.share;
      dtopt_segment segment{slot.record.offset + layer * elements + before,
                            std::min(layout.share, elements - before),
                            owners[layer] + member};
      addSegment(segment);
      if (segment.owner != position)
        continue;
      addOwned(slot,
               {segment.count, segment.offset, ownedElements, smallElements});
      slot.shares.push_back({layer, member});
      ownedElements += segment.count;
      smallElements += layout.small_elements;
    }
}

void Ownership::addSegment(dtopt_segment segment) {
  if (segment.count == 0)
    return;
  // Neighbours with one owner are sent together, with the padding between them.
  if (!segments.empty() && segments.back().owner == segment.owner)
    segments.back().count =
        segment.offset + segment.count - segments.back().offset;
  else
    segments.push_back(segment);
}

void Ownership::cutEvenly(int64_t size, const Instance &shard) {
  int64_t count = size / shard.size, first = shard.position * count;
  for (int64_t owner = 0; owner < shard.size; ++owner)
    addSegment({owner * count, count, owner});
  if (count > 0)
    parts.push_back({count, first});
  ownedElements = count;
  for (Slot &slot : slots) {
    int64_t begin = std::max(slot.record.offset, first);
    int64_t end =
        std::min(slot.record.offset + slot.shard.box.elements(), first + count);
    if (begin < end)
      addOwned(slot, {end - begin, begin, begin - first});
  }
}

} // namespace dtopt::runtime
