// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Moves parts of tensors between the device and a checkpoint, in which state
// and master copies have the compute type however they are kept.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_RUNS_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_RUNS_H

#include "Core/Memory.h"
#include "Format.h"
#include "dtopt/Support/Sharding.h"

namespace dtopt::runtime::checkpoint {

/// Some consecutive elements of what this rank has of a tensor.
struct Run {
  int64_t bytes() const;

  /// These move `size` of the file's bytes, which follow the first `done`.
  void read(const Memory &device, int64_t done, void *chunk,
            int64_t size) const;
  void write(const Memory &device, int64_t done, const void *chunk,
             int64_t size) const;
  void zero(const Memory &device) const;
  /// Gives where such bytes lie: in bytes, in the tensor and in the chunk.
  void locate(int64_t done, int64_t size,
              const std::function<void(Span)> &visit) const;

  std::string key;
  std::vector<int64_t> whole;
  Box box;
  int64_t first = 0, count = 0;
  /// In the file, and in `memory`.
  dtopt_dtype stored = DTOPT_F32, kept = DTOPT_F32;
  void *memory = nullptr;
  /// Whether this is the rank that saves it.
  bool isFirst = true;
  /// For the lower halves of a master copy: the parameter's own elements.
  const void *upper = nullptr;
};

/// Some of the parameter's value.
Run valueRun(const dtopt_param &param, int64_t first, int64_t count);
/// What this rank keeps of a parameter's state and master copy.
std::vector<Run> ownedRuns(const dtopt_param &param);

} // namespace dtopt::runtime::checkpoint

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_RUNS_H
