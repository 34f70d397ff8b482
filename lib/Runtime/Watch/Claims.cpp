#include "Claims.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime {
namespace {

/// A claim's texts: the last is what the pattern would have had in its place.
enum Text : uint8_t { Claimed, Place, Usual };

/// Such a letter may move only while its sender waits in the communicator, so
/// that has to stay until it is thanked.
bool isLong(const Letter &letter) {
  constexpr size_t kMostShortBytes = 1024;
  return letter.texts[Claimed].size() > kMostShortBytes;
}

struct Side {
  int64_t rank;
  std::string_view text, place;
};

/// What `letter` claims as claim `number`, or else what `other` has broken
/// with.
Side sideOf(int64_t rank, const Letter *letter, const Letter *other,
            int64_t number) {
  if (letter && letter->head.number == number)
    return {rank, letter->texts[Claimed], letter->texts[Place]};
  return {rank, other->texts[Usual]};
}

std::string describe(Side first, Side second) {
  if (first.rank > second.rank)
    std::swap(first, second);
  size_t differsAt =
      std::ranges::mismatch(first.text, second.text).in1 - first.text.begin();
  size_t lineStart = first.text.substr(0, differsAt).rfind('\n') + 1;
  auto spell = [&](const Side &side) {
    std::string_view line = side.text.substr(lineStart);
    line = line.substr(0, line.find('\n'));
    return "rank " + std::to_string(side.rank) + " has " +
           std::string(line.empty() ? "something else" : line) +
           (side.place.empty() ? "" : " at " + std::string(side.place));
  };
  return "[ranks-disagree] " + spell(first) + ", where " + spell(second);
}

} // namespace

std::optional<Claims::Receipt> Claims::make(const Channel &channel,
                                            const Claim &claim) {
  if (!post.works() || channel.next == rank)
    return std::nullopt;
  Ledger &ledger = ledgers[{channel.job, channel.key}];
  int64_t number = ++ledger.count;
  std::string usual;
  if (claim.isRoutine) {
    // What is new is expected to repeat.
    auto next = ledger.successors.try_emplace(ledger.last, ledger.last).first;
    usual = std::exchange(next->second, claim.text);
    ledger.last = claim.text;
  }
  bool isSent = !claim.isRoutine || usual != claim.text;
  if (isSent) {
    post.send(channel.next,
              ledger.own.emplace_back(Letter{
                  {Letter::Kind::Claim, channel.job, channel.key, number},
                  {claim.text, claim.place, usual}}));
    ledger.underWay += isLong(ledger.own.back()) ? 1 : 0;
  }
  compare(ledger);
  if (!isSent)
    return std::nullopt;
  return Receipt{channel.job, channel.key, number};
}

void Claims::hear(Letter letter) {
  const Letter::Head &head = letter.head;
  Ledger &ledger = ledgers[{head.job, head.channel}];
  if (head.kind == Letter::Kind::Thanks) {
    --ledger.underWay;
    return;
  }
  if (isLong(letter))
    post.send(head.sender, {{Letter::Kind::Thanks, head.job, head.channel}});
  ledger.theirs.push_back(std::move(letter));
  compare(ledger);
}

void Claims::compare(Ledger &ledger) {
  auto &[count, last, successors, ownLetters, theirLetters, underWay] = ledger;
  while (!theirLetters.empty() && theirLetters.front().head.number <= count) {
    const Letter &theirs = theirLetters.front();
    const Letter *own = ownLetters.empty() ? nullptr : &ownLetters.front();
    if (own && own->head.number == theirs.head.number &&
        own->texts[Claimed] == theirs.texts[Claimed]) {
      ownLetters.pop_front();
      theirLetters.pop_front();
      continue;
    }
    int64_t number =
        std::min(own ? own->head.number : count, theirs.head.number);
    if (conflict.empty())
      conflict = describe(sideOf(rank, own, &theirs, number),
                          sideOf(theirs.head.sender, &theirs, own, number));
    return;
  }
}

bool Claims::isConfirmed(const Receipt &receipt) const {
  const Ledger &ledger = ledgers.at({receipt.job, receipt.key});
  bool isCompared =
      ledger.own.empty() || ledger.own.front().head.number > receipt.number;
  return !post.works() || (isCompared && ledger.underWay == 0);
}

bool Claims::areConfirmed(int64_t job) const {
  return !post.works() || std::ranges::all_of(ledgers, [&](const auto &entry) {
    return entry.first.first != job || entry.second.own.empty();
  });
}

void Claims::forget(int64_t job) {
  std::erase_if(ledgers,
                [&](const auto &entry) { return entry.first.first == job; });
}

} // namespace dtopt::runtime
