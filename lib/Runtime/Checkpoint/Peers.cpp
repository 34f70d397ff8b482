// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds an all-gather of bytes from the i32 all-reduce that all targets have.

#include "Peers.h"

#include "Safetensors.h"

#include <algorithm>

namespace dtopt::runtime {

constexpr int64_t kWordBytes = sizeof(int32_t), kWordsAtOnce = 1 << 16;

Peers::Peers(Job &job)
    : rank(job.getBackend().communicator.rank),
      size(job.getBackend().communicator.world_size), backend(job.getBackend()),
      group(size > 1 ? job.getGroups().connectWorld() : nullptr) {}

void Peers::sum(std::vector<int32_t> &words) const {
  Buffer buffer = backend.memory.lease(kWordsAtOnce * kWordBytes);
  for (int64_t first = 0; first < std::ssize(words); first += kWordsAtOnce) {
    int64_t count = std::min(std::ssize(words) - first, kWordsAtOnce);
    backend.memory.copyFromHost(buffer.get(), &words[first],
                                count * kWordBytes);
    backend.network.run({.kind = DTOPT_ALL_REDUCE,
                         .group = group,
                         .type = DTOPT_I32,
                         .reduction = DTOPT_SUM,
                         .count = count,
                         .input = buffer.get(),
                         .output = buffer.get()});
    backend.memory.copyToHost(&words[first], buffer.get(), count * kWordBytes);
  }
}

/// Each rank fills its place among zeros. Every target can sum i32 values, and
/// unlike an all-gather this pads no rank's bytes to the longest.
std::vector<std::string> Peers::gather(const std::string &own) const {
  if (size == 1)
    return {own};
  if (own.size() > INT32_MAX)
    fail("a rank has more than 2 GiB of notes or checksums to send");
  std::vector<int32_t> lengths(size);
  lengths[rank] = static_cast<int32_t>(own.size());
  sum(lengths);
  std::vector<int64_t> starts = {0};
  for (int64_t length : lengths)
    starts.push_back(starts.back() + (length + kWordBytes - 1) / kWordBytes);
  std::vector<int32_t> words(starts.back());
  auto place = [&](int64_t owner) {
    return reinterpret_cast<char *>(words.data() + starts[owner]);
  };
  std::ranges::copy(own, place(rank));
  sum(words);
  std::vector<std::string> all;
  all.reserve(size);
  for (int64_t other = 0; other < size; ++other)
    all.emplace_back(place(other), place(other) + lengths[other]);
  return all;
}

void Peers::attempt(const std::string &context,
                    const std::function<void()> &work) const {
  dtopt_error own = guarded(work);
  std::vector<std::string> faults =
      gather(own ? safetensors::printable(*own ? own : "it failed") : "");
  auto first = std::ranges::find_if_not(faults, &std::string::empty);
  if (first == faults.end())
    return;
  std::string message = fromFirst(context) + *first;
  if (std::ranges::count(faults, *first) < size)
    message += " (on rank " + std::to_string(first - faults.begin()) + ")";
  throw Refusal(message);
}

} // namespace dtopt::runtime
