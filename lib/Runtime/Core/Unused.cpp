// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// All-reduces the unused flags over each group that shares a parameter.

#include "Unused.h"

namespace dtopt::runtime {

static void agreeIn(Backend &backend, void *group,
                    const std::vector<int64_t> &params, uint8_t *flags) {
  std::vector<int32_t> words(params.size());
  for (size_t index = 0; index < params.size(); ++index)
    words[index] = flags[params[index]] != 0 ? 1 : 0;
  backend.allReduceMin(group, words);
  for (size_t index = 0; index < params.size(); ++index)
    flags[params[index]] = words[index];
}

void agreeOnUnused(Backend &backend, const std::vector<Bucket *> &buckets,
                   uint8_t *flags) {
  // Groups are numbered alike on all ranks, so all keep one order.
  std::map<std::pair<int64_t, void *>, std::vector<int64_t>> paramsByGroup;
  for (const Bucket *bucket : buckets)
    for (const Instance *group : bucket->partners()) {
      if (group->size == 1)
        continue;
      auto &params = paramsByGroup[{group->number, group->handle}];
      for (const Slot &slot : bucket->ownership.slots)
        params.push_back(slot.index);
    }
  for (const auto &[group, params] : paramsByGroup)
    agreeIn(backend, group.second, params, flags);
}

} // namespace dtopt::runtime
