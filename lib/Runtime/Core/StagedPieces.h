// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The pieces in which parameters in the host's storage are all-gathered.

#ifndef DTOPT_LIB_RUNTIME_CORE_STAGEDPIECES_H
#define DTOPT_LIB_RUNTIME_CORE_STAGEDPIECES_H

#include "BucketBatches.h"

namespace dtopt::runtime {

/// See dtsched.for_each_piece. Each owner has the same range of the staging
/// buffer in every piece, so the buffer is exchanged like a small bucket.
class StagedPieces {
public:
  StagedPieces() = default;
  /// `position` is this rank's in `shard`.
  StagedPieces(const Memory &memory, const Ownership &ownership,
               int64_t pieceCount, int64_t position);

  /// The owners' ranges of the staging buffer.
  std::vector<dtopt_segment> segments;
  std::vector<dtopt_staged_piece> pieces;

private:
  std::vector<PartTable> tables;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_STAGEDPIECES_H
