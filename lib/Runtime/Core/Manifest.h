// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Access to the records in which a compiled module describes its plan.

#ifndef DTOPT_LIB_RUNTIME_CORE_MANIFEST_H
#define DTOPT_LIB_RUNTIME_CORE_MANIFEST_H

#include "Error.h"
#include "dtopt-c/Module.h"
#include "dtopt/Support/Sharding.h"
#include "dtopt/Support/Topology.h"

#include <cstring>
#include <span>

namespace dtopt::runtime {

inline bool isTrained(const dtopt_bucket_record &bucket) {
  return bucket.rule != DTOPT_NONE;
}

/// Reads a module's description of itself, which outlives the job.
class Manifest {
public:
  explicit Manifest(const int64_t *words) : words(words) {
    if (words[0] != DTOPT_ABI_VERSION)
      fail("the module was compiled for runtime ABI ", words[0],
           ", and this runtime has ", DTOPT_ABI_VERSION, "; compile it again");
    header = read<dtopt_manifest>({0, 1}).front();
    layouts = read<dtopt_layout_record>(header.layouts);
    mesh = Mesh(read<int64_t>(header.axis_sizes));
  }

  template <typename Item>
  std::vector<Item> read(dtopt_span span) const {
    std::vector<Item> items(span.count);
    if (!items.empty())
      std::memcpy(items.data(), words + span.begin,
                  items.size() * sizeof(Item));
    return items;
  }
  std::vector<std::vector<int64_t>> lists(dtopt_span span) const {
    std::vector<std::vector<int64_t>> found;
    for (dtopt_span list : read<dtopt_span>(span))
      found.push_back(read<int64_t>(list));
    return found;
  }
  const char *text(dtopt_span span) const {
    return reinterpret_cast<const char *>(words + span.begin);
  }
  const int64_t *integers(dtopt_span span) const { return words + span.begin; }
  bool includes(dtopt_span ranks, Rank rank) const {
    return RankSet{lists(ranks)}.contains(mesh, rank);
  }
  Sharding shardingOf(const dtopt_param_record &param) const {
    return {read<int64_t>(param.shape), read<Sharding::Cut>(param.cuts)};
  }

  /// All of it. The entries come last.
  std::span<const std::byte> bytes() const {
    return {reinterpret_cast<const std::byte *>(words),
            header.entries.begin * sizeof(int64_t) +
                header.entries.count * sizeof(dtopt_entry_record)};
  }

  dtopt_manifest header;
  std::vector<dtopt_layout_record> layouts;
  Mesh mesh;

private:
  const int64_t *words;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_MANIFEST_H
