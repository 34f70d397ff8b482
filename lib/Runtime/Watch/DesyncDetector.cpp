// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sends a fingerprint only if it is not predicted, and reports the first line
// that differs.

#include "DesyncDetector.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {
namespace {

/// A fingerprint message's texts. The last is what the pattern predicted.
enum Text : uint8_t { Actual, Place, Predicted };

/// Such a message may make progress only while its sender waits in the
/// communicator, so the sender waits for an ack.
bool isLong(const ControlMessage &message) {
  constexpr size_t kMaxShortBytes = 1024;
  return message.texts[Actual].size() > kMaxShortBytes;
}

struct Side {
  int64_t rank;
  std::string_view text, place;
};

/// A rank's fingerprint `number`: that in `message`, or if it has sent none,
/// the prediction that `other` departs from.
Side sideOf(int64_t rank, const ControlMessage *message,
            const ControlMessage *other, int64_t number) {
  if (message && message->header.number == number)
    return {rank, message->texts[Actual], message->texts[Place]};
  return {rank, other->texts[Predicted]};
}

std::string describe(Side first, Side second) {
  if (first.rank > second.rank)
    std::swap(first, second);
  size_t differsAt =
      std::ranges::mismatch(first.text, second.text).in1 - first.text.begin();
  size_t lineStart = first.text.substr(0, differsAt).rfind('\n') + 1;
  auto format = [&](const Side &side) {
    std::string_view line = side.text.substr(lineStart);
    line = line.substr(0, line.find('\n'));
    return "rank " + std::to_string(side.rank) + " has " +
           std::string(line.empty() ? "something else" : line) +
           (side.place.empty() ? "" : " at " + std::string(side.place));
  };
  return "[ranks-disagree] " + format(first) + ", where " + format(second);
}

} // namespace

std::optional<DesyncDetector::Id>
DesyncDetector::record(const Ring &ring, const Fingerprint &fingerprint) {
  if (!channel.isOpen() || ring.next == rank)
    return std::nullopt;
  RingState &state = rings[{ring.job, ring.key}];
  int64_t number = ++state.count;
  std::string predicted;
  if (fingerprint.isPredictable) {
    // What is new is expected to repeat.
    auto next = state.successors.try_emplace(state.last, state.last).first;
    predicted = std::exchange(next->second, fingerprint.text);
    state.last = fingerprint.text;
  }
  bool isSent = !fingerprint.isPredictable || predicted != fingerprint.text;
  if (isSent) {
    channel.send(
        ring.next,
        state.own.emplace_back(ControlMessage{
            {ControlMessage::Kind::Fingerprint, ring.job, ring.key, number},
            {fingerprint.text, fingerprint.place, predicted}}));
    state.unacked += isLong(state.own.back()) ? 1 : 0;
  }
  compare(state);
  if (!isSent)
    return std::nullopt;
  return Id{ring.job, ring.key, number};
}

void DesyncDetector::receive(ControlMessage message) {
  const ControlMessage::Header &header = message.header;
  RingState &state = rings[{header.job, header.ring}];
  if (header.kind == ControlMessage::Kind::Ack) {
    --state.unacked;
    return;
  }
  if (isLong(message))
    channel.send(header.sender,
                 {{ControlMessage::Kind::Ack, header.job, header.ring}});
  state.theirs.push_back(std::move(message));
  compare(state);
}

void DesyncDetector::compare(RingState &state) {
  auto &[count, last, successors, ownMessages, theirMessages, unacked] = state;
  while (!theirMessages.empty() &&
         theirMessages.front().header.number <= count) {
    const ControlMessage &theirs = theirMessages.front();
    const ControlMessage *own =
        ownMessages.empty() ? nullptr : &ownMessages.front();
    if (own && own->header.number == theirs.header.number &&
        own->texts[Actual] == theirs.texts[Actual]) {
      ownMessages.pop_front();
      theirMessages.pop_front();
      continue;
    }
    int64_t number =
        std::min(own ? own->header.number : count, theirs.header.number);
    if (conflict.empty())
      conflict = describe(sideOf(rank, own, &theirs, number),
                          sideOf(theirs.header.sender, &theirs, own, number));
    return;
  }
}

bool DesyncDetector::isConfirmed(const Id &id) const {
  const RingState &state = rings.at({id.job, id.key});
  bool isCompared =
      state.own.empty() || state.own.front().header.number > id.number;
  return !channel.isOpen() || (isCompared && state.unacked == 0);
}

bool DesyncDetector::areConfirmed(int64_t job) const {
  return !channel.isOpen() ||
         std::ranges::all_of(rings, [&](const auto &entry) {
           return entry.first.first != job || entry.second.own.empty();
         });
}

void DesyncDetector::forget(int64_t job) {
  std::erase_if(rings,
                [&](const auto &entry) { return entry.first.first == job; });
}

} // namespace dtopt::runtime
