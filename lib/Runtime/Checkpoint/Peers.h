// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The collectives with which ranks save, load and fail together.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_PEERS_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_PEERS_H

#include "Core/Job.h"

#include <cstring>

namespace dtopt::runtime {

/// A fault that all ranks have heard of, so that none is left waiting.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Each method is a collective of all of a job's ranks.
class Peers {
public:
  explicit Peers(Job &job);

  /// Each rank's bytes, by rank.
  std::vector<std::string> gather(const std::string &own) const;
  /// All ranks' items, in the order of the ranks.
  template <typename Item>
  std::vector<Item> gatherItems(const std::vector<Item> &own) const {
    std::string bytes;
    for (const Item &item : own)
      bytes.append(reinterpret_cast<const char *>(&item), sizeof(Item));
    std::vector<Item> all;
    for (const std::string &theirs : gather(bytes))
      for (size_t at = 0; at < theirs.size(); at += sizeof(Item))
        std::memcpy(&all.emplace_back(), &theirs[at], sizeof(Item));
    return all;
  }
  std::string fromFirst(const std::string &own) const {
    return gather(rank == 0 ? own : "").front();
  }
  /// Runs `work`, which must not communicate. If it fails on any rank, all
  /// throw a Refusal with `context` and the lowest such rank's message.
  void attempt(const std::string &context,
               const std::function<void()> &work) const;

  const int64_t rank, size;

private:
  void sum(std::vector<int32_t> &words) const;

  Backend &backend;
  void *const group;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_PEERS_H
