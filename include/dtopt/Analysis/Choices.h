// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The values of the passes' enum options. The C API has the same numbers, so
// none ever changes.

#ifndef DTOPT_ANALYSIS_CHOICES_H
#define DTOPT_ANALYSIS_CHOICES_H

#include <cstdint>

namespace dtopt {

enum class TargetKind : uint8_t {
  Cpu,
  Cuda,
  Xpu,
  XpuLegacy,
  /// That of earlier passes, or else Cpu.
  OfModule = UINT8_MAX
};

/// What the owners of matrices are balanced by.
enum class PartitionKind : uint8_t { Cost, Size };

/// The form of the Newton-Schulz iteration. Auto takes the cheaper.
enum class IterationForm : uint8_t { Auto, Plain, Gram };

/// How far the pipeline takes a module. Scheduled comes before Lowered.
enum class Stage : uint8_t { Verified, Planned, Lowered, Scheduled };

} // namespace dtopt

#endif // DTOPT_ANALYSIS_CHOICES_H
