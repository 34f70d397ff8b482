// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Groups a rank's parts into batches by layout, team and step counter.

#include "BucketBatches.h"

#include "dtopt/Support/Alignment.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {

PartTable::PartTable(const Memory &memory, std::vector<dtopt_part> given)
    : parts(std::move(given)) {
  if (!parts.empty())
    copy = memory.copyForProgram(parts);
}

void PartTable::fill(dtopt_batch &batch) const {
  batch.parts = static_cast<const dtopt_part *>(copy.get());
  batch.count = std::ssize(parts);
  batch.longest = 0;
  for (const dtopt_part &part : parts)
    batch.longest = std::max(batch.longest, part.count);
}

int64_t BucketBatches::scratchBytes() const {
  std::map<int64_t, int64_t> layers;
  for (const Slot &slot : ownership.slots)
    if (slot.record.layout != DTOPT_NONE)
      layers[slot.record.layout] += std::ssize(slot.owned);
  int64_t most = 0;
  for (auto [number, count] : layers) {
    const dtopt_layout_record &layout = manifest.layouts[number];
    int64_t room = roundUp(std::min(count, layout.at_once), layout.round);
    most = std::max(most, room * layout.scratch_bytes);
  }
  return most;
}

void BucketBatches::addPartners(dtopt_batch &batch,
                                const dtopt_layout_record &layout,
                                int64_t param, int64_t member) const {
  static constexpr dtopt_group kAlone = {.size = 1};
  batch.team = batch.spread = &kAlone;
  if (record.has_layers == 0)
    return;
  batch.spread = groups.partnersOf(param).spread;
  if (layout.team == DTOPT_TEAM_OF_SLICES)
    batch.team = groups.partnersOf(param).slices;
  else if (layout.team == DTOPT_TEAM_OF_OWNERS)
    batch.team = &groups.team(
        record.shard_group,
        groups.instance(record.shard_group).position - member, layout.owners);
}

void BucketBatches::arrange(const Cohort &cohort, const dtopt_batch &common) {
  // By layout, team, first owner and counter: all ranks that share a layer get
  // the same order.
  std::map<std::tuple<int64_t, int64_t, int64_t, size_t>,
           std::vector<dtopt_part>>
      alike;
  // One long run is faster than the parameters in it.
  bool joins = record.has_layers == 0 && record.needs_places == 0 &&
               record.has_host_gradients == 0;
  const std::vector<dtopt_part> *latest = nullptr;
  for (const Slot &slot : ownership.slots) {
    int64_t number = slot.record.layout, team = 0;
    if (number != DTOPT_NONE &&
        manifest.layouts[number].team == DTOPT_TEAM_OF_SLICES)
      team = groups.partnersOf(slot.index).slices->number;
    for (size_t index = 0; index < slot.owned.size(); ++index) {
      int64_t member = number == DTOPT_NONE ? 0 : slot.shares[index].member;
      auto &parts = alike[{number, team, -member, cohort.numberOf(slot.index)}];
      const dtopt_part &part = slot.owned[index];
      if (joins && std::exchange(latest, &parts) == &parts)
        parts.back().count =
            part.bucket_offset + part.count - parts.back().bucket_offset;
      else
        parts.push_back(part);
    }
  }
  if (joins && alike.size() == 1)
    alike.begin()->second = ownership.parts;

  byLayout.clear();
  for (const auto &[key, parts] : alike) {
    auto [number, team, toFirstOwner, counter] = key;
    dtopt_layout_record layout =
        number == DTOPT_NONE
            ? dtopt_layout_record{.at_once = INT64_MAX, .round = 1}
            : manifest.layouts[number];
    for (auto first = parts.begin(); first != parts.end();) {
      auto last =
          first + std::min<int64_t>(layout.at_once, parts.end() - first);
      Batch &batch = byLayout[number].emplace_back(
          Batch{counter, PartTable(memory, {first, last}), common});
      batch.table.fill(batch.shown);
      batch.shown.counter = cohort.counter(counter);
      addPartners(batch.shown, layout, first->param, -toFirstOwner);
      batch.shown.room = roundUp(batch.shown.count, layout.round);
      batch.shown.rounds = &batch.rounds;
      batch.rounds = batch.shown;
      batch.rounds.count = batch.shown.room / layout.round;
      first = last;
    }
  }
}

const dtopt_list *BucketBatches::list(const Cohort &cohort, int64_t layout,
                                      bool areIdle, int64_t first,
                                      int64_t count) {
  chosen.clear();
  clipped.clear();
  for (const Batch &batch : byLayout[layout]) {
    if (cohort.isSkipped(batch.counter) != areIdle)
      continue;
    dtopt_batch &shown = chosen.emplace_back(batch.shown);
    if (count == DTOPT_NONE)
      continue;
    std::vector<dtopt_part> &parts = clipped.emplace_back();
    for (dtopt_part part : batch.table.parts) {
      int64_t begin = std::max(first, part.bucket_offset);
      int64_t end = std::min(first + count, part.bucket_offset + part.count);
      part.state_offset += begin - part.bucket_offset;
      part.bucket_offset = begin;
      part.count = end - begin;
      if (begin < end)
        parts.push_back(part);
    }
    shown.parts = parts.data();
    shown.count = std::ssize(parts);
  }
  return &(listed = {chosen.data(), std::ssize(chosen)});
}

} // namespace dtopt::runtime
