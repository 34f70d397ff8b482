// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lines up each owner's segments, and cuts them into equally many pieces.

#include "StagedPieces.h"

#include "dtopt/Support/Alignment.h"

#include <algorithm>

namespace dtopt::runtime {
namespace {

struct Owner {
  /// Its range of the staging buffer.
  int64_t offset = 0, share = 0;
  /// The elements of all its segments, and of those that have been cut.
  int64_t total = 0, done = 0;
};

} // namespace

static std::map<int64_t, Owner> findOwners(const Ownership &ownership,
                                           int64_t pieceCount) {
  std::map<int64_t, Owner> owners;
  for (const dtopt_segment &segment : ownership.segments)
    owners[segment.owner].total += segment.count;
  for (int64_t offset = 0; auto &[position, owner] : owners) {
    owner.offset = offset;
    owner.share =
        roundUp((owner.total + pieceCount - 1) / pieceCount, kSlotAlignment);
    offset += owner.share;
  }
  return owners;
}

static int64_t endOf(const Slot &slot) {
  return slot.record.offset + slot.shard.box.elements();
}

/// Adds what the slot has of the owner's next segment to the pieces' parts.
static void cut(const Slot &slot, const dtopt_segment &segment,
                const Owner &owner,
                std::vector<std::vector<dtopt_part>> &byPiece) {
  int64_t first = std::max(slot.record.offset, segment.offset);
  int64_t end = std::min(endOf(slot), segment.offset + segment.count);
  while (first < end) {
    int64_t inLine = owner.done + first - segment.offset;
    int64_t inShare = inLine % owner.share, offset = owner.offset + inShare;
    int64_t count = std::min(end - first, owner.share - inShare);
    byPiece[inLine / owner.share].push_back(
        {.count = count,
         .bucket_offset = offset,
         .param = slot.index,
         .param_offset = offset - (first - slot.record.offset),
         .addresses = slot.addresses});
    first += count;
  }
}

StagedPieces::StagedPieces(const Memory &memory, const Ownership &ownership,
                           int64_t pieceCount, int64_t position)
    : pieces(pieceCount) {
  std::map<int64_t, Owner> owners = findOwners(ownership, pieceCount);
  for (const auto &[member, owner] : owners)
    segments.push_back({owner.offset, owner.share, member});

  std::vector<std::vector<dtopt_part>> sent(pieceCount), received(pieceCount);
  auto open = ownership.slots.begin(), last = ownership.slots.end();
  for (const dtopt_segment &segment : ownership.segments) {
    Owner &owner = owners[segment.owner];
    while (open != last && endOf(*open) <= segment.offset)
      ++open;
    for (auto slot = open;
         slot != last && slot->record.offset < segment.offset + segment.count;
         ++slot)
      cut(*slot, segment, owner, segment.owner == position ? sent : received);
    owner.done += segment.count;
  }
  for (int64_t index = 0; index < pieceCount; ++index) {
    tables.emplace_back(memory, std::move(sent[index]))
        .fill(pieces[index].sent);
    tables.emplace_back(memory, std::move(received[index]))
        .fill(pieces[index].received);
  }
}

} // namespace dtopt::runtime
