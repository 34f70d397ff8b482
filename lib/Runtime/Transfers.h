// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the core, the back ends and the bindings all ask about a transfer.

#ifndef DTOPT_LIB_RUNTIME_TRANSFERS_H
#define DTOPT_LIB_RUNTIME_TRANSFERS_H

#include "dtopt-c/Backend.h"

#include <array>
#include <span>

namespace dtopt::runtime {

inline bool isMessage(const dtopt_transfer &transfer) {
  return transfer.kind == DTOPT_SEND || transfer.kind == DTOPT_RECV;
}

/// The name of its op.
inline const char *kindOf(const dtopt_transfer &transfer) {
  return std::array{"send",           "recv",       "all_reduce",
                    "reduce",         "broadcast",  "all_gather",
                    "reduce_scatter", "all_to_all", "barrier"}
      .at(transfer.kind);
}

inline const char *reductionOf(const dtopt_transfer &transfer) {
  return std::array{"sum", "mean", "prod", "min", "max"}.at(transfer.reduction);
}

inline std::span<const dtopt_segment>
segmentsOf(const dtopt_exchange &exchange) {
  return {exchange.segments, exchange.segment_count};
}

/// Whether a reduce-scatter or an all-gather can do the whole exchange.
inline bool hasEqualShards(const dtopt_exchange &exchange, int64_t members) {
  int64_t count = exchange.segments[0].count, owner = 0;
  for (const dtopt_segment &segment : segmentsOf(exchange)) {
    if (segment.owner != owner || segment.count != count ||
        segment.offset != owner * count)
      return false;
    ++owner;
  }
  return owner == members;
}

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_TRANSFERS_H
