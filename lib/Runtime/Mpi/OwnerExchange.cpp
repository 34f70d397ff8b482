// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Exchanges a bucket in rounds of pieces, and sums 16-bit floats in f32.

#include "OwnerExchange.h"

#include "dtopt/Support/Elements.h"

#include <algorithm>
#include <utility>

namespace dtopt::runtime::mpi {
namespace {

/// A bucket's segments cut into pieces. Round r moves each owner's r-th piece.
template <typename T>
class Pieces {
public:
  Pieces(const Group &group, void *buffer,
         std::span<const dtopt_segment> segments, int maxCount)
      : byOwner(group.size) {
    int64_t limit = std::min<int64_t>(kPieceBytes / sizeof(T), maxCount);
    for (const dtopt_segment &segment : segments) {
      auto &pieces = byOwner[segment.owner];
      for (int64_t first = 0; first < segment.count; first += limit)
        pieces.emplace_back(static_cast<T *>(buffer) + segment.offset + first,
                            std::min(limit, segment.count - first));
      rounds = std::max(rounds, pieces.size());
    }
  }

  /// Empty if the owner has no more.
  std::span<T> get(int owner, size_t round) const {
    return round < byOwner[owner].size() ? byOwner[owner][round]
                                         : std::span<T>();
  }

  size_t rounds = 0;

private:
  std::vector<std::vector<std::span<T>>> byOwner;
};

int ahead(const Group &group, int distance) {
  return (group.position + distance + group.size) % group.size;
}

/// Sends to the member `distance` ahead, and receives from the one as far
/// behind.
template <typename T>
void sendRecv(Progress &progress, const Group &group, int distance,
              std::span<T> sent, std::span<T> received) {
  auto messageOf = [&](std::span<T> piece, int away) {
    return Progress::Message{piece.data(), static_cast<int>(piece.size()),
                             piece.empty() ? MPI_PROC_NULL
                                           : ahead(group, away)};
  };
  progress.sendRecv(messageOf(sent, distance), messageOf(received, -distance),
                    wordsOf(sizeof(T)), kStepTag, group.comm);
}

template <typename From, typename To>
void convert(std::span<From> from, To *to) {
  std::ranges::transform(from, to,
                         [](From value) { return static_cast<To>(value); });
}

} // namespace

void OwnerExchange::reduceScatter(const Group &group, void *buffer,
                                  dtopt_dtype type,
                                  std::span<const dtopt_segment> segments) {
  if (std::exchange(isReceiving, true))
    retired.push_back(std::exchange(incoming, {}));
  incoming.resize(kPieceBytes / sizeof(double));
  visitFloat(type, [&]<typename T>() {
    using Sum = Widened<T>;
    if constexpr (kIsHalf<T>)
      wideSum.resize(2 * incoming.size());
    Pieces<T> pieces(group, buffer, segments, maxCount);
    for (size_t round = 0; round < pieces.rounds; ++round) {
      std::span<T> own = pieces.get(group.position, round);
      std::span<T> theirs(reinterpret_cast<T *>(incoming.data()), own.size());
      // 16-bit floats are summed in f32 and rounded once.
      auto *sum = kIsHalf<T> ? reinterpret_cast<Sum *>(wideSum.data())
                             : reinterpret_cast<Sum *>(own.data());
      if constexpr (kIsHalf<T>)
        convert(own, sum);
      for (int distance = 1; distance < group.size; ++distance) {
        sendRecv(progress, group, distance,
                 pieces.get(ahead(group, distance), round), theirs);
        for (size_t index = 0; index < own.size(); ++index)
          sum[index] += static_cast<Sum>(theirs[index]);
      }
      if constexpr (kIsHalf<T>)
        convert(std::span(sum, own.size()), own.data());
    }
  });
  isReceiving = false;
}

void OwnerExchange::allGather(const Group &group, void *buffer,
                              dtopt_dtype type,
                              std::span<const dtopt_segment> segments) const {
  visitFloat(type, [&]<typename T>() {
    Pieces<T> pieces(group, buffer, segments, maxCount);
    for (size_t round = 0; round < pieces.rounds; ++round)
      for (int distance = 1; distance < group.size; ++distance)
        sendRecv(progress, group, distance, pieces.get(group.position, round),
                 pieces.get(ahead(group, -distance), round));
  });
}

} // namespace dtopt::runtime::mpi
